"""The batch jobs that the scheduler and its workers run in, and what SLURM says of them."""

from __future__ import annotations

import os
import pickle
import threading
from collections import deque
from functools import partial
from time import monotonic, time
from typing import Any

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.host import slurm
from dask_vitals.model import Ending, Run, Status
from dask_vitals.scheduler.core.asking import Questions
from dask_vitals.scheduler.core.bus import BatchJobLost, Bus
from dask_vitals.scheduler.core.signal import Signal

_RARELY_SECONDS, _OFTEN_SECONDS = 900.0, 60.0  # An administrator can extend a job, and squeue is shared by all.
_MOST_KEPT = 5000
_MOST_ASKED = 100
# Every Python has this function, so workers need nothing installed.
_QUESTION = {
    "function": pickle.dumps(os.path.expandvars),
    "args": pickle.dumps(("$SLURM_JOB_ID $SLURM_RESTART_COUNT",)),
}


class BatchJobs(Signal):
    name, provides = "batch_jobs", "walltimes"

    def __init__(self, scheduler: Any, run: Run, bus: Bus) -> None:
        super().__init__()
        self.walltime = 0.0
        self.of_worker: dict[str, str] = CappedDict(_MOST_KEPT)
        self.endings: dict[str, str] = CappedDict(_MOST_KEPT)  # By job, once SLURM has been asked.
        self._scheduler, self._own = scheduler, run.labels.get("slurm_job", "")
        self._has_slurm = False
        self._restarts: dict[str, int] = CappedDict(_MOST_KEPT)  # By job, when its latest worker started.
        self._newcomers: deque[str] = deque(maxlen=_MOST_KEPT)
        self._wanted: deque[str] = deque(maxlen=_MOST_KEPT)
        self._woken, self._stopped = threading.Event(), False
        bus.listen(BatchJobLost, lambda lost: self.want_ending(lost.job))

    def install(self) -> None:
        if self._own and (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdecimal():
            self.walltime = float(end)
        self._questions = Questions(self._scheduler, self.hook)
        self._newcomers.extend(dict.keys(self._scheduler.workers))
        self.hook.on_removal(self._stop)
        threading.Thread(target=self.hook.safe(self._ask_slurm), name="dask-vitals-slurm", daemon=True).start()

    def _stop(self) -> None:
        self._stopped = True
        self._woken.set()

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        if event.get("action") == "add-worker" and topic != "all":
            self._newcomers.append(topic)

    def on_beat(self, now: float) -> None:
        if self._has_slurm and self._newcomers:
            address = self._newcomers[0]
            gone = address not in self._scheduler.workers
            if gone or self._questions.ask(address, "run", partial(self._heard, address), **_QUESTION):
                self._newcomers.popleft()

    def _heard(self, address: str, answer: Any) -> None:
        job, _, restarts = str(answer.get("result") if isinstance(answer, dict) else "")[:40].partition(" ")
        if job.isdecimal() and len(job) < 20:
            self.of_worker[address] = job
            self._restarts[job] = int(restarts) if restarts.isdecimal() else 0

    def want_ending(self, job: str) -> None:
        self.endings.pop(job, None)
        self._wanted.append(job)
        self._woken.set()

    def _ask_slurm(self) -> None:
        self._has_slurm = slurm.is_present()  # Even this may hang, on a PATH with a network folder.
        own_due = 0.0
        while self._has_slurm and not self._stopped:
            self._woken.clear()
            if self._own.isdecimal() and monotonic() >= own_due:
                own = slurm.ask([self._own]).get(self._own)
                if own and own.ending == Ending.UNKNOWN:
                    self.walltime = own.end_time
                is_near = own is None or 0 < self.walltime < time() + 2 * _RARELY_SECONDS
                own_due = monotonic() + (_OFTEN_SECONDS if is_near else _RARELY_SECONDS)
            if jobs := {self._wanted.popleft() for _ in range(min(_MOST_ASKED, len(self._wanted)))}:
                for job, ending in slurm.endings({job: self._restarts.get(job, 0) for job in jobs}).items():
                    self.endings[job] = ending
            else:
                self._woken.wait(_OFTEN_SECONDS)

    def report(self, status: Status) -> None:
        if self.walltime:
            status.values["walltime_timestamp_seconds"] = self.walltime
