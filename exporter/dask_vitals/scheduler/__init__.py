"""The part that runs inside the scheduler. It records facts, never verdicts, and must never do harm.

Hooks on the event loop only note what is happening. A watcher thread samples memory and measures
episodes, and a writer thread does all the writing.
"""
