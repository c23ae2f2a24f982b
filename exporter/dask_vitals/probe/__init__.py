"""The part that runs inside the scheduler. It records facts, never verdicts, and must never do harm.

Hooks on the event loop only note what is happening. A watcher thread samples memory, measures
episodes and does nearly all of the writing. This is the only package that uses Dask's private API.
"""
