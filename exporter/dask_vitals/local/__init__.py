"""Watches Dask's threaded, synchronous and multiprocessing schedulers, inside the user's own process."""
