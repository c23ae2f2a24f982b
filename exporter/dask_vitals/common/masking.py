"""Decides what part of a user's name may leave the process.

Dask names a task after ``str(callable)``, and people put URLs into keys. Dask may have cut such a name anywhere, so no
pattern here relies on seeing the end of a secret.
"""

from __future__ import annotations

import re
from functools import lru_cache

_MOST_CHARACTERS = 1000  # Of a longer name, the rest is dropped unread.
_DASK_SCHEMES = "tcp|tls|ws|wss|ucx|ucxx|inproc"

# A password may hold any character, so a login runs to the last @.
_LOGIN = re.compile(r"(?<=://)(?:[^\s/?]*:\S*|[^\s/?]*)@|(?<![^\s'\"=,])[^\s'\"=,:/@]+:(?!//)\S+@")
_CUT_LOGIN = re.compile(rf"\b((?!(?:{_DASK_SCHEMES})://)[a-z][\w+]*://)[^\s/:@\[]*:(?!\d+(?:/|[\s'\")]|$))[^\s@]*$")
_QUERY = re.compile(r"\?[\w%.~-][^\s'\"]*")
_NAMED_SECRET = re.compile(r"((?:password|passwd|pwd|secret|token|key|signature|sig)\s?=\s?)(?!…).*", re.I | re.DOTALL)
# A copy's number, as in "notes(2).py", is no argument. Dask's token or a file's line may follow the arguments.
_ARGUMENTS = re.compile(r"(?<=\w)\((?!\d{1,2}\)\.).*?(?:\)(-[0-9a-f]{32}|\.\w+(?::\d+)?))?$", re.DOTALL)
_REPR = re.compile(r"(<[\w.]+) .*", re.DOTALL)
_SECRET_IN_PROSE = re.compile(
    r"((?:password|passwd|pwd|secret|token|(?:api|access|account)[_ -]?key|signature|authorization)"
    r"""\w*["']?\s?[=:]\s?|bearer )"""
    r"""(?!…)(?:"[^"]*"?|'[^']*'?|(?:bearer |basic )?\S+)""",
    re.IGNORECASE,
)
MAY_HOLD_A_SECRET = re.compile(r"[@?=(<]|://")


def without_login(text: str) -> str:
    """For a URL, or a message that quotes one. A query can hold a key too."""
    return _QUERY.sub("?…", _CUT_LOGIN.sub(r"\1…", _LOGIN.sub("…@", text[:_MOST_CHARACTERS])))


def masked(name: str) -> str:
    """Without logins, query strings and a callable's arguments. Masking twice changes nothing."""
    return _masked(name[:_MOST_CHARACTERS]) if MAY_HOLD_A_SECRET.search(name) else name


@lru_cache(maxsize=1024)
def _masked(name: str) -> str:
    # Its owner chose a client's name to be shown, and its end tells two clients apart.
    if not name.startswith("Client-"):
        name = _ARGUMENTS.sub(lambda call: f"(…){call[1] or ''}", name, count=1)
        name = _NAMED_SECRET.sub(r"\1…", _REPR.sub(r"\1 …>", name))
    return without_login(name)


def masked_text(text: str) -> str:
    """For the text of an exception, whose brackets are no callable's arguments."""
    return without_login(_SECRET_IN_PROSE.sub(r"\1…", text[:_MOST_CHARACTERS]))
