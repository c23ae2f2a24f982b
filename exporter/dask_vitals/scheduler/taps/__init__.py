"""What patches Dask or gc. It runs on the event loop, inside Dask's own calls, and only takes notes."""
