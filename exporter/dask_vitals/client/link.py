"""Calls into a scheduler by reference. Code sent by value can crash one that runs another Python."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import pickle
import socket
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

from distributed.core import rpc
from distributed.security import Security

from dask_vitals.model import Problem, VitalsError
from dask_vitals.text import printable

Result = TypeVar("Result")
_CONNECT_SECONDS = 10
_HAS_PACKAGE = (
    "__import__('importlib').invalidate_caches() or "  # It may have been installed a moment ago.
    "__import__('importlib.util').util.find_spec('dask_vitals') is not None"
)


def call_message(function: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    parts = {"function": function, "args": args, "kwargs": kwargs}
    return {name: pickle.dumps(part, protocol=4) for name, part in parts.items()}


async def _run(scheduler: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        answer = await scheduler.run_function(**call_message(function, *args, **kwargs))
    except OSError:
        raise
    except Exception as error:
        answer = {"status": "error", "exception_text": str(error)}
    if answer["status"] != "OK":
        raise VitalsError(
            Problem(
                f"The scheduler refused the call: {printable(str(answer.get('exception_text')), 300)}.",
                "Check that it has the same dask-vitals version and does not block run_function, or start it with "
                "--preload dask_vitals.",
            )
        )
    return answer["result"]


async def has_package(scheduler: Any) -> bool:
    # eval is a function that every Python has, so this asks without importing anything.
    return bool(await _run(scheduler, eval, _HAS_PACKAGE, {}))


async def call(scheduler: Any, function: Callable[..., Result], **kwargs: Any) -> Any:
    """Run one of the functions in probe/remote.py."""
    if not await has_package(scheduler):
        raise VitalsError(
            Problem(
                "The scheduler's Python lacks dask-vitals.",
                "Install it there, with `pip install` and this project's "
                "folder, wheel or git URL, and try again. No restart is needed, and workers do not need it.",
            )
        )
    return await _run(scheduler, function, **kwargs)


def split_address(address: str) -> tuple[str, str, int]:
    """The scheme, host and port of a scheduler's address, of which only the host is required."""
    try:
        url = urlsplit(address.strip() if "://" in address else f"//{address.strip()}")
        if url.hostname:
            return url.scheme, url.hostname, url.port or 8786
    except ValueError:
        pass
    raise VitalsError(Problem(f"{printable(address)!r} is not an address.", "Give one such as tcp://10.0.0.5:8786."))


def _check_port(scheme: str, host: str, port: int) -> None:
    """Dask would wait out its whole timeout on a closed port or a web server."""
    where = f"{printable(host)}:{port}"
    dashboard = VitalsError(
        Problem(
            f"{where} is a web server, probably Dask's dashboard.",
            "Give the scheduler's own address, which its log prints as 'Scheduler at'; the port is usually 8786.",
        )
    )
    if scheme in ("http", "https"):
        raise dashboard
    try:
        connection = socket.create_connection((host, port), timeout=_CONNECT_SECONDS)
    except (OSError, UnicodeError) as error:
        problem = Problem(f"No scheduler answers at {where}: {error}.", "Check the address, and that it runs.")
        raise VitalsError(problem) from None
    with connection, contextlib.suppress(OSError):
        if scheme == "tcp":
            connection.settimeout(1)
            with contextlib.suppress(TimeoutError):
                connection.recv(1)  # A scheduler speaks first.
                return
            connection.sendall(b"x\r\n\r\n")  # Too short for a frozen scheduler to read as a length.
            if connection.recv(5) == b"HTTP/":
                raise dashboard


def with_scheduler(address: str, tls: dict[str, str | None], use: Callable[[Any], Awaitable[Result]]) -> Result:
    """Connect without a ``Client``, which would refuse a scheduler of a distant version."""
    scheme, host, port = split_address(address)
    given = {name: path for name, path in tls.items() if path}
    scheme = scheme or ("tls" if given else "tcp")
    _check_port(scheme, host, port)

    async def session() -> Result:
        arguments = Security(**given).get_connection_args("client")
        if scheme == "tls" and arguments["ssl_context"] is None:
            fix = "Give --tls-ca-file, --tls-cert and --tls-key, or use Dask's TLS config."
            raise VitalsError(Problem("A tls:// address needs certificates.", fix))
        target = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        async with rpc(target, connection_args=arguments, timeout=_CONNECT_SECONDS) as scheduler:
            return await use(scheduler)

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # The error below says it all.
    try:
        return asyncio.run(session())
    except (OSError, RuntimeError, ValueError) as error:
        raise VitalsError(
            Problem(
                f"Cannot talk to the scheduler at {printable(address)}: {error}.",
                "It may be frozen, or need TLS (tls:// with --tls-ca-file, --tls-cert and --tls-key).",
            )
        ) from None
