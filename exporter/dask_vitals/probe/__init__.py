"""The part that runs inside the scheduler. It records facts, never verdicts, and must never do harm.

Hooks on the event loop only note what is happening. A watcher thread samples memory and measures
episodes, and a scribe thread does all the writing. This is the only package that uses Dask's private API.
"""

import importlib
import sys

# These modules were released directly under probe/, and stay importable there.
_MOVED = {
    "core": "episodes heartbeat hooks ledger sizes stacks watcher",
    "taps": "clients events garbage gathers graphs handlers preview uploads wire",
    "tables": "census holders objects progress tasks workers",
    "symptoms": "departures failures floors growth phases rises stalls starvation",
    "remedies": "guard ordering relief",
}
_PATHS = {name: f"{room}.{name}" for room, names in _MOVED.items() for name in names.split()}
for _name, _path in (_PATHS | {"surveys": "core.slicing"}).items():
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = importlib.import_module(f"{__name__}.{_path}")
