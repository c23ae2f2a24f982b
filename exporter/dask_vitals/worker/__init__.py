"""The part that runs inside a worker. It records names, line numbers and sizes, and must never do harm.

It arrives as source text, so it imports only itself, the standard library and what ``distributed`` needs.
"""

NAME = "dask-vitals"  # Of the plugin, and of its entry in a heartbeat's metrics.
