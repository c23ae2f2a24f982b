"""A remote-write endpoint: its credentials, its clock, and what its answers mean."""

from __future__ import annotations

import base64
import contextlib
import http.client
import time
import urllib.error
import urllib.request
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import unquote, urlsplit

from dask_vitals.common.masking import without_login
from dask_vitals.common.settings import Settings
from dask_vitals.common.text import printable
from dask_vitals.exporter import remote_write
from dask_vitals.exporter.exporter import read_token
from dask_vitals.model import VitalsError

_TIMEOUT_SECONDS = 10.0
_PATHS = "/api/v1/write for Prometheus and VictoriaMetrics, /api/v1/push for Mimir and /api/v1/receive for Thanos"
_FIXES = {
    **dict.fromkeys((400, 409, 413), "Those samples are dropped. Check the receiver's limits and its log."),
    **dict.fromkeys((401, 403), "Check vitals.push.token-file, and vitals.push.headers: Mimir needs X-Scope-OrgID."),
}


class RequestRefused(Exception):
    """The receiver has answered, and the specification says not to send that request again."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the body, and hand the token to another host."""

    def redirect_request(self, *_: Any) -> None:
        return None


class Receiver:
    """Samples get the receiver's time, which the Date of its answers gives, since the rules judge their age by it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._parts = urlsplit(settings.push_url or "")
        self._url = self._parts._replace(netloc=self._parts.netloc.rpartition("@")[2]).geturl()
        self._failed = f"Cannot push to {without_login(self._url)}:"
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._lead = time.time() - time.monotonic()  # Of its clock over our monotonic one.
        self._has_answered = False
        self._milliseconds = 0

    def write(self, body: bytes, read_at: float) -> None:
        """Raises ``RequestRefused``, or ``VitalsError`` where the specification asks for another try."""
        if not self._has_answered:
            self._ask("HEAD", None)
        # It would refuse a sample that is no later than the one before.
        milliseconds = max(self._milliseconds + 1, round((read_at + self._lead) * 1000))
        status, reason = self._ask("POST", remote_write.with_time(body, milliseconds))
        answered = f"{self._failed} it answered {status}{f' ({reason})' if reason else ''}."
        if status == 429 or status >= 500:
            raise VitalsError(f"{answered} It is tried again.")
        self._milliseconds = milliseconds
        if status >= 300:
            raise RequestRefused(
                status, f"{answered} {_FIXES.get(status, f'Check vitals.push.url. It ends in {_PATHS}.')}"
            )

    def _headers(self) -> dict[str, str]:
        headers = remote_write.HEADERS | self._settings.push_headers
        token = read_token(self._settings.push_token_file, "vitals.push.token-file")
        if self._parts.username is None:
            return headers | ({"Authorization": f"Bearer {token}"} if token else {})
        login = f"{unquote(self._parts.username)}:{token or unquote(self._parts.password or '')}"
        return headers | {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}

    def _ask(self, method: str, body: bytes | None) -> tuple[int, str]:
        """The status, and the text of the answer."""
        request, asked = urllib.request.Request(self._url, body, self._headers(), method=method), time.monotonic()
        try:
            answer = self._opener.open(request, timeout=_TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            answer = error
        except OSError as error:
            fix = "It is tried again; check vitals.push.url and the network."
            raise VitalsError(f"{self._failed} {getattr(error, 'reason', error)}. {fix}") from None
        except (ValueError, http.client.HTTPException) as error:  # Their texts can hold the token.
            fix = "Check vitals.push.url, and that vitals.push.token-file holds one word."
            raise VitalsError(f"{self._failed} {type(error).__name__}. {fix}") from None
        self._set_clock(answer.headers.get("Date"), asked)
        text = ""
        with answer, contextlib.suppress(OSError, http.client.HTTPException):
            text = answer.read(4096).decode(errors="replace")
        if token := request.get_header("Authorization", "").rpartition(" ")[2]:
            text = text.replace(token, "…")
        return answer.status, printable(" ".join(text.split()), 300)

    def _set_clock(self, date: str | None, asked: float) -> None:
        """A date is in whole seconds, so our estimate moves only as far as it must."""
        self._has_answered = True
        if parsed := parsedate_tz(date):
            with contextlib.suppress(ValueError, OverflowError):
                told = mktime_tz(parsed)
                self._lead = min(max(self._lead, told - time.monotonic()), told + 1 - asked)
