"""The part that runs inside the scheduler. It records facts, never verdicts, and must never do harm.

Hooks on the event loop only note what is happening. A watcher thread samples memory and measures
episodes, and a writer thread does all the writing.

These traps shaped the code:
- A wrapper that keeps its arguments keeps the payload alive, and causes the spike that it reports.
- GC callbacks run on any thread, inside its locks, and forked children inherit them.
- Dask caches every handler that it has inspected, so removing a wrapper must clear those caches too.
- `get_call_stack` and `broadcast` wait for every worker, and use the scheduler's own pool. The probe uses neither.
- A worker that cannot unpickle one of the scheduler's plugins does not start.
- Dask closes a worker that cannot unpickle a task, and tells the scheduler no reason.
- A worker waits for ever for the handshake of a port that accepts and says nothing.
- Arrow's allocator reserves whole gibibytes, so the data segment overstates what it was asked for.
- A mapped file that is truncated kills its writer with SIGBUS.
- Code pickled by value crashes a scheduler on another Python version, so calls go by reference.
- While `gc.get_objects()` is held, another thread that builds a tuple can crash.
- On Python 3.11, a collection inside `sys._current_frames()` can deadlock, and one inside `f_back` can crash.
- Dask silently drops a connection that sends one buffer of over half the scheduler's memory limit.
- A nanny whose new worker dies at once reports the address of the worker before it.
- A loop that computes the same tasks again may reuse their group, which then does not grow.
- A task group is deleted with its last task, and only its count of result types still says how many finished.
- Dask's own `/metrics` runs on the event loop and clears its maxima when scraped. We never use it.
"""
