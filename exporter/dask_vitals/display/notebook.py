"""What ``dask_vitals.report(client)`` returns."""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any

from dask_vitals import model
from dask_vitals.client import link, watching
from dask_vitals.common import settings
from dask_vitals.common.recording import codec
from dask_vitals.display import data, jobs, templates
from dask_vitals.local import recorder
from dask_vitals.model import Episode, Incident, Job, Liveness, Recording, Run, VitalsError
from dask_vitals.reader.diagnosis import diagnose
from dask_vitals.reader.diagnosis.jobs.history import accounts
from dask_vitals.reader.observe.survey import survey
from dask_vitals.scheduler import remote


@dataclass(frozen=True, repr=False)
class RecentJobs:
    accounts: tuple[model.JobReport, ...]

    @property
    def jobs(self) -> list[dict[str, Any]]:
        """As in ``dask-vitals jobs --json``."""
        return [data.job_row(account) for account in self.accounts]

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(jobs.lines(account)) for account in self.accounts) or jobs.NONE_YET

    def _repr_html_(self) -> str:
        return templates.render("notebook.html", accounts=self.accounts)


def ask(client: Any, last: int) -> Any:
    if type(last) is not int or last < 1:
        raise ValueError(f"last is {last!r}. Give a whole number above 0.")
    return _of_this_process(last) if client is None else watching.checked(client).sync(_ask, client, last)


def _of_this_process(last: int) -> RecentJobs:
    if (watcher := recorder.present) is None:
        raise VitalsError("Nothing is watched here. Call dask_vitals.watch(), or give report() a client.")
    run = watcher.run
    found = accounts([*_earlier_runs(run.id), *((run.id, run.cluster, job) for job in watcher.ended())])
    return RecentJobs(tuple(account for account in found if account.run == run.id)[-last:])


def _earlier_runs(present: str) -> list[tuple[str, str, Job]]:
    """Those that were recorded on this machine, to tell what is usual."""
    with contextlib.suppress(VitalsError):
        runs = [found for found, _ in survey(settings.load()[0].directory, jobs=True).runs if found.run.id != present]
        return [(found.run.id, found.run.cluster, job) for found in runs for job in found.jobs]
    return []


def _incidents_in(answer: dict[str, Any]) -> list[Incident]:
    episodes = tuple(codec.decode(body, Episode) for body in answer["episodes"])
    return diagnose(Recording(codec.decode(answer["about_run"], Run), episodes=episodes), Liveness(alive=True))


async def _ask(client: Any, last: int) -> RecentJobs:
    answer = await link.call(client.scheduler, remote.jobs)
    if answer is None:
        raise VitalsError("This cluster is not watched. Call dask_vitals.watch(client), and then run the job again.")
    run = answer["run"]
    present = [(run, answer["cluster"], codec.decode(body, Job)) for body in answer["jobs"]]
    found = accounts([*await asyncio.to_thread(_earlier_runs, run), *present], _incidents_in(answer))
    return RecentJobs(tuple(account for account in found if account.run == run)[-last:])
