"""What the tasks on a dead worker needed, going by that worker's own probe."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dask_vitals.common.text import code, size, task_name
from dask_vitals.model import CUTTERS, Built, Departures, Inputs, MemoryPart, MemorySplit, MiB, TaskMemory, TaskPlace
from dask_vitals.reader.diagnosis import footprints, memory_advice, peak_growth, phrases, skew
from dask_vitals.reader.diagnosis.memory_advice import Way, WorkerShape

_MARGIN, _OPEN_MARGIN = 1.5, 4.0  # Over a lower bound: for the allocations still to come, or if it was still growing.
_PREDICTED_MARGIN = 1.2  # Over a need that its peers predict, which is good to a fifth.
_NOTABLE_INPUT = MiB // 4  # A smaller one is an argument rather than a piece of data.
_LARGE_INPUT = 16 * MiB  # A smaller one does not fill a worker by its size.
_ALIKE_SHARE = 0.9  # Of deaths with about the same need, one that left its line says the most.
_MANY_TIMES = 8  # pandas and NumPy commonly take several copies of their input.
MULTIPLIERS = {
    **dict.fromkeys(
        ("merge", "join"),
        "A merge multiplies rows when its key repeats on both sides. Check that the key has all its columns, by "
        'merging one partition in pandas with `validate="many_to_one"`.',
    ),
    "explode": "An explode repeats every column for each item. Select only the columns that you need before it.",
    **dict.fromkeys(
        ("pivot_table", "get_dummies"), "It makes a column for each value. Group the rare values together before it."
    ),
    **dict.fromkeys(
        ("add", "sub", "mul", "truediv"),
        "Arrays whose axes differ are broadcast to all pairs. Check that their dimensions and shapes line up.",
    ),
}


@dataclass(frozen=True)
class Need:
    loss: Departures
    split: MemorySplit
    worker: WorkerShape

    @property
    def task(self) -> TaskMemory:
        return self.split.tasks[0]

    @property
    def name(self) -> str:
        """Dask joins the names of the steps that it fuses into one task, and the user knows only their own."""
        own = self.task.place.function if self.task.place else None
        if own and (self.built or own in self.task.prefix.split("-")):
            return code(own)
        return code(self.built.call if self.built else task_name(self.task.prefix))

    @property
    def built(self) -> Built | None:
        return self.task.place.built if self.task.place else None

    @property
    def has_its_line(self) -> bool:
        return self.task.place is not None and bool(self.task.place.function or self.task.place.call)

    @property
    def inputs(self) -> Inputs:
        """As Dask knows them."""
        task = self.task
        return Inputs(task.inputs, task.peer_inputs, task.is_shuffled or task.inputs_on_disk, self.loss.tasks_total)

    @property
    def input_bytes(self) -> int:
        """A fused task makes its own input."""
        return max(self.task.inputs, self.task.step_inputs)

    @property
    def multiplies(self) -> bool:
        return self.task.needed >= _MANY_TIMES * self.input_bytes

    @property
    def upstream(self) -> Built | None:
        """The call that made its piece so large, if the task does no more than take a few copies of that."""
        cut = self.task.place.cut if self.task.place else None
        return cut if cut and cut.call in CUTTERS and not self.multiplies else None

    @property
    def growth(self) -> peak_growth.PeakGrowth | None:
        """Unless this task has taken more than that allows."""
        found = peak_growth.fitted(self.loss.job.peaks) if self.loss.job else None
        taken = self.task.held + self.task.asked
        return found if found and _PREDICTED_MARGIN * found.peak_for(self.task.step_inputs) >= taken > 0 else None

    @property
    def predicted(self) -> int | None:
        if (growth := self.growth) is None:
            return None
        return max(self.task.needed, growth.peak_for(self.task.step_inputs) + self.task.inputs)

    def _change_the_code(self) -> str:
        """For a call that can make its input many times larger. No limit is known to be enough for that."""
        if not self.built or not self.is_too_large or not self.multiplies:
            return ""
        return MULTIPLIERS.get(self.built.call, "")

    @property
    def library(self) -> str | None:
        return self.loss.job.library if self.loss.job else None

    @property
    def is_alone(self) -> bool:
        """One task took nearly all that the tasks on its worker did."""
        others = self.split.parts.get(MemoryPart.TASKS, 0) - self.task.held + sum(t.asked for t in self.split.tasks[1:])
        return others < self.task.needed / 4

    @property
    def is_too_large(self) -> bool:
        """Even with the worker to itself."""
        return self.task.needed >= 0.75 * (min(self.split.fatal, self.worker.limit) - self.worker.baseline)

    @property
    def is_open(self) -> bool:
        """It was growing bit by bit, so nothing shows where it would have stopped."""
        return self.task.growing and self.task.asked < self.task.held / 20

    @property
    def has_a_large_input(self) -> bool:
        return self.task.inputs >= _LARGE_INPUT and skew.is_skewed(self.inputs)

    @property
    def wanted(self) -> float:
        """What to plan for. An allocation is seldom a task's last."""
        if self.predicted:
            return self.predicted * _PREDICTED_MARGIN
        wanted = self.task.needed * (_OPEN_MARGIN if self.is_open else _MARGIN)
        if self.has_a_large_input and self.loss.job and self.loss.job.finished_peak:
            copies = min(_MANY_TIMES, self.loss.job.finished_peak / self.task.peer_inputs)  # As its peers took.
            wanted = max(wanted, self.task.inputs * (1 + copies))
        return wanted

    def smaller_pieces(self) -> Way:
        power = self.growth.power if self.growth else 1
        return memory_advice.smaller_pieces(self.worker, self.wanted, self.library, self.task.place, power)

    def more_memory(self, at_once: int = 1, all_workers: bool = True) -> Way | None:
        return memory_advice.more_memory(
            self.worker, self.wanted, self.predicted or self.task.needed, at_once, all_workers
        )

    def facts(self, *ways: Way | None) -> tuple[str, dict[str, Any]]:
        """The advice, and the incident's further fields."""
        words, changes = memory_advice.advice(*ways)
        if first := self._change_the_code():
            words = f"{first} More memory may not be enough. If the code is right, {words[:1].lower()}{words[1:]}"
        elif self.is_open and not self.predicted:
            words += " It may need more than that, since it was still growing."
        elif self.is_too_large and not self.predicted:
            words += " It may need more than that, since it did not get to its end."
        blamed = self.upstream or self.built
        site = self.task.place.site if self.task.place else None
        return words, {
            "changes": changes,
            "needed_bytes": self.task.needed,
            "task_site": site,
            "built_at": blamed.site if blamed else None,
            "subject": self.task.prefix,
        }

    def story(self) -> str:
        """What the task was doing, and how much it had taken."""
        task, piece = self.task, memory_advice.piece_of(self.library)
        nbytes = self.input_bytes
        inputs = f"{size(nbytes)} of input" if nbytes >= _NOTABLE_INPUT else ""
        on = f" was working on one {piece}{f', with {inputs},' if inputs else ''} and" if piece else ""
        asked = f", and had asked for {size(task.asked)} more" if task.asked >= task.held / 20 else ""
        sentence = f"The task{on} had taken {size(task.held)}{f' beside its {inputs}' if inputs and not piece else ''}"
        where = f" It was {place_of(task.place)}." if task.place and place_of(task.place) else ""
        if self.built and not (task.place and task.place.site):
            where = f" That is {phrases.operation(self.built)}."
        if nbytes >= _NOTABLE_INPUT and self.multiplies and self.built:
            where += f" It needed at least {task.needed / nbytes:,.0f} times its input."
        if self.upstream:
            where += f" Its {piece or 'input'} got that size from {phrases.operation(self.upstream)}."
        if self.growth and self.predicted:
            where += (
                f" The peaks of those that finished grow {peak_growth.POWERS[self.growth.power]} their input, so it "
                f"needs about {size(self.predicted)}."
            )
        return f"{sentence}{asked}.{where}"


def place_of(place: TaskPlace) -> str:
    own = f"at {code(place.site, 100)}, in {code(place.function or '?')}" if place.site else ""
    if not own and place.function:
        own = f"on line {place.line} of its file, in {code(place.function)}"
    if place.call:
        return f"{own}, calling {code(place.call)}" if own else f"in {code(place.call)}"
    return own


def splits_of(loss: Departures) -> list[MemorySplit]:
    return [split for footprint in loss.footprints if (split := footprints.measured(footprint))]


def need_in(loss: Departures) -> Need | None:
    """The largest need among the deaths that tasks caused. Those must be half of the ones that were measured."""
    splits = splits_of(loss)
    needs = [_need(loss, split) for split in splits if split.tasks]
    needs = [n for n in needs if n.is_too_large or footprints.largest_part(n.split) == MemoryPart.TASKS]
    if not needs or len(needs) * 2 < len(splits):
        return None
    most = max(need.task.needed for need in needs)
    alike = [need for need in needs if need.task.needed >= _ALIKE_SHARE * most]
    return max(alike, key=lambda n: (n.has_its_line, n.task.prefix == loss.prefix, n.built is not None, n.task.needed))


def _need(loss: Departures, split: MemorySplit) -> Need:
    baseline, beside = split.parts.get(MemoryPart.BASELINE, 0), loss.workers_before if loss.hosts == 1 else 0
    return Need(
        loss, split, WorkerShape(loss.worker_limit or split.fatal, split.threads, baseline, split.machine, beside)
    )
