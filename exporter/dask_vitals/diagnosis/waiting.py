"""Released names of what is now in starvation.py and clients.py."""

from dask_vitals.diagnosis import clients, starvation

diagnose_client = clients.diagnose
diagnose_starvation = starvation.diagnose
