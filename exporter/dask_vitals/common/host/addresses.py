"""The addresses of schedulers and exporters, as people type them."""

from __future__ import annotations

import ipaddress
import re
from urllib.parse import SplitResult, urlsplit

DASK_SCHEMES = ("tcp", "tls", "ws", "wss", "ucx")
_HOST_NAME = re.compile(r"(?!-)[\w-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)
_FORMS = "write host, host:port or [ipv6]:port"


def _is_an_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def split(address: str) -> SplitResult:
    """Only the host is required. Raise ValueError with the reason and the fix."""
    address = address.strip()
    if ":" in address and _is_an_ip_address(address):
        address = f"[{address}]"
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        host, port = url.hostname or "", url.port
    except ValueError:
        raise ValueError(f"its port or address is not valid; {_FORMS}") from None
    is_a_name = _HOST_NAME.fullmatch(host) and not host.replace(".", "").isdigit()
    if not (is_a_name or _is_an_ip_address(host)):
        raise ValueError(f"that is no host name or address; {_FORMS}")
    if port == 0:
        raise ValueError("ports run from 1 to 65535")
    return url


def join(host: str, port: int | str, scheme: str = "") -> str:
    place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return f"{scheme}://{place}" if scheme else place
