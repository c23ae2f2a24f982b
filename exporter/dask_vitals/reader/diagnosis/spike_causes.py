"""What can fill a scheduler's memory quickly. Spikes, deaths and the guard all name these causes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from dask_vitals.model import OFF_LOOP_STEPS, Cause, Contents, Contribution, Source, costs
from dask_vitals.reader.diagnosis import fixes
from dask_vitals.reader.diagnosis.diagnoser import Alert, cause

_GRAPH_SPIKE = Alert("DaskSchedulerGraphSpike", "A graph made the scheduler's memory jump.", "scheduler")


@cause(
    Cause.GRAPH_SHAPE,
    "Cut the graph into stages, with `.persist()` every few steps of the loop that builds it. Its depth is the "
    "trouble, so larger chunks will not help.",
    _GRAPH_SPIKE,
)
def graph_shape(facts: Contribution) -> bool:
    """Materialising or ordering a graph took far more memory than its tasks and its bytes can explain."""
    building = facts.order_bytes + facts.materialize_bytes
    if facts.source != Source.GRAPH or facts.tasks is None or building <= facts.growth_bytes / 2:
        return False
    return costs.is_out_of_proportion(facts.total_bytes, facts.tasks, building)


@cause(
    Cause.GRAPH_DATA,
    fixes.GENERAL_DATA,
    _GRAPH_SPIKE,
)
def graph_data(facts: Contribution) -> bool:
    """The data inside a graph outweighs its tasks."""
    if facts.source != Source.GRAPH:
        return False
    if facts.tasks is None:
        return facts.step not in OFF_LOOP_STEPS or not costs.outgrows_its_data(facts.total_bytes, facts.growth_bytes)
    return costs.is_mostly_data(facts.total_bytes, facts.tasks, facts.growth_bytes)


@cause(
    Cause.GRAPH_TASKS,
    "Use larger chunks or partitions, so that there are fewer tasks. If you need this many, run the "
    "scheduler on a memory-optimised machine.",
    _GRAPH_SPIKE,
)
def graph_tasks(facts: Contribution) -> bool:
    """A graph has enough tasks to explain half of the growth that came with it, or is still making them."""
    if facts.source != Source.GRAPH:
        return False
    if facts.tasks is None:  # It grows in the step that makes its tasks.
        return facts.step in OFF_LOOP_STEPS
    return costs.most_unpacked(0, facts.tasks + facts.messages) >= facts.growth_bytes / 2


@cause(
    Cause.RESULT_GATHER,
    "Reduce before `.compute()`, or write to storage with `.to_parquet()` or `.to_zarr()`. If you need "
    "it all locally, use `client.gather(futures, direct=True)`, which falls back to the scheduler if it cannot "
    "reach the workers.",
    Alert("DaskSchedulerResultSpike", "A result download made the scheduler's memory jump.", "scheduler"),
)
def result_gather(facts: Contribution) -> bool:
    """Results passed through the scheduler on their way to a client."""
    return facts.source == Source.RESULT_GATHER


@cause(
    Cause.SCATTER,
    "Use `client.scatter(data, direct=True)`, or let the workers load the data themselves.",
)
def scatter(facts: Contribution) -> bool:
    """Scattered data passed through the scheduler on its way to the workers."""
    return facts.source == Source.SCATTER


@cause(
    Cause.PUBLISHED_DATA,
    "Datasets, queues and variables live in the scheduler. Put futures or paths in them instead of data, "
    "and remove what you no longer need.",
)
def published_data(facts: Contribution) -> bool:
    """Data was put into a published dataset, a queue or a variable."""
    return facts.source == Source.PUBLISHED_DATA


@cause(
    Cause.TASK_ERRORS,
    "The scheduler keeps each failed task's exception. Keep data out of exceptions, and release failed futures.",
)
def task_errors(facts: Contribution) -> bool:
    """Workers reported failed tasks whose exceptions were large."""
    return facts.source == Source.TASK_ERRORS


@cause(
    Cause.PLUGIN_UPLOAD,
    "Put large files on shared storage and read them in a task, or use `client.scatter(data, direct=True)`. "
    "The scheduler copies a plugin for each worker, and keeps it until `unregister_worker_plugin`.",
)
def plugin_upload(facts: Contribution) -> bool:
    """A client uploaded a file or registered a plugin."""
    return facts.source == Source.PLUGIN


@cause(
    Cause.UNKNOWN,
    "Check scheduler plugins, preloads and `run_on_scheduler` calls. `dask-vitals census ADDRESS` "
    "lists what fills the heap.",
)
def unknown(facts: Contribution) -> bool:
    """A call of a handler, for one, proves no cause."""
    return True


CAUSES = (
    graph_shape,
    graph_data,
    graph_tasks,
    result_gather,
    scatter,
    published_data,
    task_errors,
    plugin_upload,
    unknown,
)


def cause_of(facts: Contribution) -> str:
    return next(record.cause for record in CAUSES if record.test(facts))


@dataclass(frozen=True)
class Wording:
    """``spikes.wording`` has the fields of these templates."""

    title: str  # The subject of a headline.
    did: str  # The evidence.
    doing: str  # For a death: "it was ...".
    rules_out: str = ""  # Said only if there is no second culprit.
    tailor: Callable[[Contents | None, str], str] = lambda contents, advice: advice


WORDING: dict[str, Wording] = {
    Cause.GRAPH_SHAPE: Wording(
        title="the shape of a task graph",
        did="{who} submitted {graphs}{of_tasks} and {amount} {when}, which took {building}",
        doing="ordering a graph of only {tasks} from {who}",
        rules_out="Neither its data nor its number of tasks explains the rise.",
    ),
    Cause.GRAPH_DATA: Wording(
        title="data inside a task graph",
        did="{who} sent {amount} inside {graphs}{of_tasks} {when}",
        doing="taking in {amount} of data inside a graph from {who}",
        rules_out="Results are not the cause.",
        tailor=lambda contents, advice: fixes.for_data(contents),
    ),
    Cause.GRAPH_TASKS: Wording(
        title="a graph with too many tasks",
        did="{who} submitted {graphs} of {tasks} {when}. As sent, that was only {amount}",
        doing="building a graph of {tasks} from {who}",
        rules_out="Results are not the cause.",
    ),
    Cause.RESULT_GATHER: Wording(
        title="a result download",
        did="{who} fetched {amount} of {subject_or_results} through the scheduler {when}, "
        "after those tasks had finished",
        doing="passing {amount} of results to {who}",
        rules_out="The graph is not the cause.",
        tailor=fixes.for_result,
    ),
    Cause.SCATTER: Wording(
        title="a scatter",
        did="{who} scattered {amount} through the scheduler {when}",
        doing="receiving a scatter of {amount} from {who}",
        rules_out="No graph is involved.",
        tailor=fixes.for_scatter,
    ),
    Cause.PUBLISHED_DATA: Wording(
        title="published data",
        did="{who} put {amount} into datasets, queues or variables{in_messages} {when}",
        doing="receiving {amount} of published data from {who}",
    ),
    Cause.TASK_ERRORS: Wording(
        title="large task exceptions",
        did="{subject}tasks of {who} failed with {amount} of exceptions {when}",
        doing="receiving {amount} of task exceptions",
    ),
    Cause.PLUGIN_UPLOAD: Wording(
        title="an uploaded file or plugin",
        did="{who} uploaded {subject_or_plugin} {when}, which came to {amount}",
        doing="passing on {amount} of an uploaded file or plugin from {who}",
    ),
}
TITLES = {name: wording.title for name, wording in WORDING.items()} | {Cause.UNKNOWN: "something unidentified"}
