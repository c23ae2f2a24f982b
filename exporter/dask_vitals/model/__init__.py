"""The vocabulary and the records that every other module shares. Import them from here."""

# ruff: noqa: F403
from dask_vitals.model.costs import BYTES_PER_TASK as BYTES_PER_TASK
from dask_vitals.model.endings import *
from dask_vitals.model.episodes import *
from dask_vitals.model.errors import *
from dask_vitals.model.evidence import *
from dask_vitals.model.incidents import *
from dask_vitals.model.jobs import *
from dask_vitals.model.labels import *
from dask_vitals.model.measures import *
from dask_vitals.model.objects import *
from dask_vitals.model.pending import *
from dask_vitals.model.programs import *
from dask_vitals.model.records import *
from dask_vitals.model.vocabulary import *
from dask_vitals.model.worker_memory import *
