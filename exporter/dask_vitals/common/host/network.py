"""Checks an address before a server is started on it."""

from __future__ import annotations

import errno
import os
import socket

from dask_vitals.common.text import printable


def listen_problem(
    host: str,
    port: int,
    setting: str = "vitals.port (DASK_VITALS__PORT)",
    host_setting: str = "vitals.host (DASK_VITALS__HOST)",
    if_in_use: str = "",
) -> str | None:
    """Why nothing can listen there, with the fix; None if something can."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as trial:
            if os.name == "posix":
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind(address)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None)
        if number == errno.EADDRINUSE:
            return f"Port {port} is already in use. Set {setting} to a free port.{if_in_use}"
        if number == errno.EACCES:
            return f"This user may not listen on port {port}. Set {setting} to a port above 1023."
        return f"Cannot listen on {printable(host)}: {error}. Set {host_setting} to an address of this machine."
    return None


def free_port() -> int:
    with socket.socket() as trial:
        trial.bind(("127.0.0.1", 0))
        return int(trial.getsockname()[1])
