"""The exporter that a scheduler starts. Its argument is its id, and its settings are in its environment."""

import sys

from dask_vitals.common import settings
from dask_vitals.common.stopping import log_to_terminal, stop_on_signals
from dask_vitals.exporter.service import serve
from dask_vitals.model import VitalsError

log_to_terminal()
try:
    serve(settings.load()[0], stop_on_signals(), spawned=sys.argv[1])
except VitalsError as error:
    sys.exit(f"Error: {error}")
