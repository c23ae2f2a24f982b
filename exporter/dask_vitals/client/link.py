"""Calls into a scheduler by reference. Code sent by value can crash one that runs another Python."""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
import logging
import pickle
import socket
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from distributed.core import rpc
from distributed.security import Security
from packaging.version import Version

from dask_vitals.client import shipment
from dask_vitals.common.host import addresses, process
from dask_vitals.common.masking import without_login
from dask_vitals.common.text import printable
from dask_vitals.model import Problem, Run, VitalsError
from dask_vitals.version import __version__

Result = TypeVar("Result")
_CONNECT_SECONDS = 10
# With eval, which every Python has. It gives the version there, and whether a client sent that code.
_FIND_PACKAGE = """(
    __import__("importlib").invalidate_caches()  # It may have been installed a moment ago.
    # Code that another client has just sent is not there until its import has ended.
    or (not (sent := getattr(__import__("sys").modules.get("dask_vitals"), "_problem", None)) or sent.done())
    and __import__("importlib.util").util.find_spec("dask_vitals")
    and (getattr(found := __import__("dask_vitals"), "__version__", "0.1.0"), hasattr(found, "_unload"))
)"""


class OtherVersion(VitalsError):
    """The scheduler has another version of dask-vitals, which cannot be replaced from here."""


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
                "If it blocks run_function, install dask-vitals there and start it with --preload dask_vitals.",
            )
        )
    return answer["result"]


def _is_older(version: str) -> bool:
    return Version(version) < Version(__version__)


def _check_version(version: str, was_sent: bool) -> None:
    if version == __version__:
        return
    if not _is_older(version):
        fix = "Upgrade dask-vitals here."
    elif was_sent:
        fix = "Run `dask-vitals attach`, which replaces it."
    else:
        fix = "Upgrade dask-vitals in the scheduler's Python, and restart the scheduler."
    raise OtherVersion(Problem(f"The scheduler has dask-vitals {printable(version)}, and this is {__version__}.", fix))


class _ReadId:
    """It unpickles as a function that reads a scheduler's id, through built-in functions alone."""

    def __reduce__(self) -> Any:
        return eval, ("lambda dask_scheduler: dask_scheduler.id", {})


async def identity_of(scheduler: Any) -> str:
    """It changes with each start, also within one process. Dask's own ``identity`` would describe every worker too."""
    return str(await _run(scheduler, _ReadId()))  # type: ignore[arg-type]


async def install(scheduler: Any) -> str | None:
    """Send our source, unless it is there. If that replaces an older probe, return the name of its cluster."""
    found = await _run(scheduler, eval, _FIND_PACKAGE, {})
    if found:
        version, was_sent = found
        if not (was_sent and _is_older(version)):
            _check_version(version, was_sent)
            return None
    archive = await asyncio.to_thread(shipment.source_archive)
    outcome = await _run(scheduler, shipment.Loader(), archive, replace=bool(found))  # type: ignore[arg-type]
    if outcome["problem"]:
        raise VitalsError(f"On the scheduler: {printable(outcome['problem'], 500)}")
    cluster: str | None = outcome["cluster"]
    return cluster


async def call(scheduler: Any, function: Callable[..., Result], **kwargs: Any) -> Any:
    """Run one of the functions in scheduler/remote.py. A scheduler that lacks them is not watched, which gives None."""
    if not (found := await _run(scheduler, eval, _FIND_PACKAGE, {})):
        return None
    _check_version(*found)
    return await _run(scheduler, function, **kwargs)


def check_address(address: str) -> None:
    scheme, _, _ = split_address(address)
    if "@" in address or scheme not in ("", *addresses.DASK_SCHEMES):
        fix = "Give the scheduler's own, such as tcp://10.0.0.5:8786. For Dask Gateway, call dask_vitals.watch(client)."
        raise VitalsError(Problem(f"{printable(without_login(address))!r} is not a scheduler's address.", fix))


def split_address(address: str) -> tuple[str, str, int]:
    """The scheme, host and port of a scheduler's address."""
    try:
        url = addresses.split(address)
    except ValueError:
        problem = Problem(
            f"{printable(without_login(address))!r} is not an address.", "Give one such as tcp://10.0.0.5:8786."
        )
        raise VitalsError(problem) from None
    return url.scheme, url.hostname or "", url.port or 8786


def has_ended(run: Run, address: str) -> bool:
    """Whether the run's own machine says that nothing listens on its port. The near end of a tunnel does not count."""
    try:
        (_, host, port), (_, own_host, own_port) = split_address(address), split_address(run.address)
        is_direct = port == own_port and own_host in {found[4][0] for found in socket.getaddrinfo(host, port)}
        if not is_direct or (ipaddress.ip_address(own_host).is_loopback and not process.is_in_sight(run)):
            return False
        socket.create_connection((own_host, port), timeout=1).close()
    except ConnectionRefusedError:
        return True
    except (OSError, ValueError, VitalsError):
        pass
    return False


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
        # Certificates make Dask demand TLS, and they are meant only for the addresses that use it.
        arguments = Security(**(given if scheme in ("tls", "wss") else {})).get_connection_args("client")
        if scheme == "tls" and arguments["ssl_context"] is None:
            fix = "Give --tls-ca-file, --tls-cert and --tls-key, or use Dask's TLS config."
            raise VitalsError(Problem("A tls:// address needs certificates.", fix))
        target = addresses.join(host, port, scheme)
        async with rpc(target, connection_args=arguments, timeout=_CONNECT_SECONDS) as scheduler:
            return await use(scheduler)

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # The error below says it all.
    try:
        return asyncio.run(session())
    except (OSError, RuntimeError, ValueError) as error:
        raise VitalsError(
            Problem(
                f"Cannot talk to the scheduler at {printable(address)}: {error}.",
                "Check --tls-ca-file, --tls-cert and --tls-key against the scheduler's certificates."
                if scheme == "tls"
                else "It may be frozen, or need TLS (tls:// with --tls-ca-file, --tls-cert and --tls-key).",
            )
        ) from None
