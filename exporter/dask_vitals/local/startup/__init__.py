"""``dask-vitals run`` puts this folder on a script's path, so that Python itself imports ``sitecustomize``."""
