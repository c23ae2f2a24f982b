"""Our own part of a stack, under Compose and ``up`` alike: the exporter, the inbox, the relay and the attachers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from dask_vitals.commands.stack import relay
from dask_vitals.commands.stack.access import Access
from dask_vitals.commands.stack.environment import Environment
from dask_vitals.commands.stack.forwarding import forward_to
from dask_vitals.commands.stack.inbox import Inbox, ReceivedMessage
from dask_vitals.commands.stack.places import Places
from dask_vitals.commands.stack.schedulers import Schedulers
from dask_vitals.commands.stack.site import Site
from dask_vitals.commands.stack.targets import Target
from dask_vitals.common.settings import Settings
from dask_vitals.exporter.exporter import Exporter
from dask_vitals.exporter.web import App, WebServer
from dask_vitals.reader.observe.digests import Digests
from dask_vitals.reader.observe.fleet import Fleet


class Services:
    """It listens where ``environment`` says. With ``notes``, notes on deaths go there and not beside the recordings."""

    def __init__(
        self,
        environment: Environment,
        places: Places,
        targets: Iterable[Target],
        optional: Iterable[Target] = (),
        notes: Path | None = None,
        on_message: Callable[[ReceivedMessage], object] = lambda _: None,
    ) -> None:
        self.access = access = Access.load(environment, places.state)
        self._places, self._optional = places, set(optional)
        self._schedulers: Schedulers | None = None
        self._site = Site(places, access, environment, set(targets))
        fleet, bind = Fleet(places.recordings, notes), environment.get("VITALS_BIND", "127.0.0.1")
        fleet.digests = Digests(places.state)
        with ExitStack() as cleanup:
            self.exporter = Exporter(
                fleet, bind, environment.port("VITALS_DOCS_PORT"), Settings(), self._all_but_health
            )
            cleanup.callback(self.exporter.close)
            inbox = access.guard(Inbox(on_message).route)
            cleanup.callback(WebServer(bind, environment.port("VITALS_INBOX_PORT"), inbox).stop)
            # Alertmanager itself lets any site's pages call it.
            alertmanager = access.guard(forward_to(places.alertmanager, "Alertmanager", access.password))
            cleanup.callback(WebServer(bind, environment.port("ALERTMANAGER_PORT"), alertmanager).stop)
            if relay.is_wanted(environment):
                host, port = (
                    environment.get("VITALS_PUSH_BIND", "127.0.0.1"),
                    environment.port("VITALS_PUSH_PORT", relay.PORT),
                )
                prometheus = forward_to(places.prometheus, "Prometheus", access.password)
                cleanup.callback(relay.listen(environment, host, port, prometheus).stop)
            self._cleanup = cleanup.pop_all()

    def _all_but_health(self, app: App) -> App:
        guarded = self.access.guard(app)
        return lambda environ, start: (app if environ["PATH_INFO"] == "/health" else guarded)(environ, start)

    def watch(self, entries: Iterable[str], tls: dict[str, str | None]) -> None:
        self._schedulers = Schedulers(entries, tls, self._places)
        self._cleanup.callback(self._schedulers.close)

    def tick(self) -> float:
        """Keep the exporter and the targets up to date. Return how long to wait until the next call."""
        self._site.refresh(self._optional | (self._schedulers.exporters() if self._schedulers else set()))
        return self.exporter.refresh()

    def close(self) -> None:
        self._cleanup.close()
