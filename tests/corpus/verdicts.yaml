# For each recording, what must be sent and words that its summary must hold. Nothing else may be sent.
# The labels are model-labelled, from the known cause of the workload of that name in tests/.
etl: {}
direct-gather: {}
shuffle-merge: {}
embedded-array: {memory_spike/graph_data: Client `embedded-array` sent 381 MiB}
embedded-frame: {memory_spike/graph_data: Client `embedded-frame` sent 381 MiB}
many-tasks: {memory_spike/graph_tasks: Client `many-tasks` submitted}
gather-futures: {memory_spike/result_gather: of `noise`}
scatter: {memory_spike/scatter: Client `scatter` scattered 381 MiB}
overlap-gather: {memory_spike/result_gather: Client `overlap-gather` fetched}
worker-oom-all: {worker_loss/memory_all_tasks: "`hog`"}
worker-oom-skew: {worker_loss/memory_skewed_task: "`hog`"}
blocking-call: {stall/handler: run_on_scheduler}
killed-idle: {death/unknown: it was idle}
missing-resource: {stuck/unmet_requirement: "GPU"}
leaked-lock: {stuck/straggler: "write_part"}
nested-deadlock: {stuck/deadlock: "parent"}
leak-pause: {stuck/worker_leak: "convert"}
native-crash: {worker_loss/task_crash: "decode"}
lifetime-loop: {stuck/restart_loop: "simulate"}
leak-restart: {worker_loss/worker_leak: "convert"}
fatal-download: {worker_loss/result_gather: "read_notes"}
large-upload: {memory_spike/plugin_upload: "large-upload"}
deep-chain: {memory_spike/graph_shape: "to order"}
scheduler-lacks-module: {task_failure/graph_rejected: "site_helpers"}
status-probe: {overload/dashboard: "/status"}
one-long-task: {}
slow-downloads: {}
nested-done-right: {}
kept-messages: {memory_leak/message_log: "messages"}
too-little-of-a-resource: {stuck/unmet_requirement: "memory_gb"}
taking-turns-at-a-resource: {}
brief-holds-of-the-gil: {}
one-block-never-converges: {stuck/straggler: "converge"}
a-slow-last-step: {}
a-long-turn-under-a-semaphore: {}
parents-that-leave-children-for-later: {}
a-cache-that-levels-off: {}
a-cache-without-a-bound: {stuck/worker_leak: "tokenise"}
a-model-scattered-once: {}
no-room-to-spill: {stuck/spill_failed: "disk"}
results-that-cannot-be-pickled: {stuck/spill_failed: "disk"}
spilling-that-works: {}
always-rescheduled: {stuck/restart_loop: "fetch"}
short-tasks-on-short-lived-workers: {}
a-progress-bar: {}
tasks-of-a-tenth-of-a-second: {}
a-library-that-aborts: {worker_loss/task_crash: "solve"}
a-proper-health-check: {}
workers-restarted-on-purpose: {}
a-long-call-that-frees-the-gil: {}
a-regular-expression-that-explodes: {worker_loss/heartbeat_timeout: "match"}
large-tasks-that-clean-up: {}
figures-that-are-never-closed: {worker_loss/worker_leak: "plot"}
a-plugin-that-holds-an-array: {memory_spike/plugin_upload: "embeddings"}
a-small-upload: {}
the-same-recurrence-in-stages: {}
an-older-module-on-the-scheduler: {task_failure/graph_rejected: "AttributeError"}
some-inputs-are-bad: {}
an-idle-actor: {}
one-client-that-sends-arrays: {memory_leak/message_log: "messages"}
the-same-without-the-log: {}
workers-that-come-late: {}
frozen-broadcast: {stuck/silent_worker: ""}
held-gil: {worker_loss/heartbeat_timeout: "solver"}
heavy-closure: {stuck/task_payload: "lookup"}
stopped-under-a-task: {stuck/silent_worker: "render"}
a-lock-that-is-never-released: {stuck/deadlock: "ledger"}
a-model-in-every-task: {stuck/task_payload: "predict"}
a-result-that-grows-when-it-is-pickled: {worker_loss/result_gather: "tabulate"}
a-deep-delayed-recurrence: {memory_spike/graph_shape: "to order"}
clients-that-poll: {overload/polling: "identity"}
costly-polls: {overload/polling: "get_story"}
a-large-result-that-fits-twice: {}
a-rechunk-by-tasks-that-spills: {}
huge-temporary: {worker_loss/memory_all_tasks: "`nearest` task needs at least 1.4 GiB"}
many-small-objects: {worker_loss/memory_all_tasks: "in `shingles`"}
oversized-chunks: {worker_loss/memory_all_tasks: "one chunk"}
exploding-merge: {worker_loss/memory_all_tasks: "`pandas.merge`"}
skewed-group: {worker_loss/memory_skewed_task: "of its peers"}
fits-only-alone: {worker_loss/memory_too_many_threads: "`denoise`"}
rechunk-in-memory: {worker_loss/shuffle_buffers: "rechunk"}
crash-in-a-library: {worker_loss/task_crash: "in `decode`"}
filled-under-the-gil: {worker_loss/memory_all_tasks: "in `slurp`"}
one-large-file: {worker_loss/memory_skewed_task: "30 times"}
workers-lack-a-module: {worker_loss/missing_module: "`tidal_tools`"}
workers-cannot-reach-each-other: {stuck/peers_unreachable: "cannot connect to `tcp://127.0.0.1"}
misspelt-column: {task_failure/all_tasks: "raised `KeyError`. That was at `slow_jobs.py:"}
refused-graph-data: {guard/graph_data: "2 MiB of data"}
refused-graph-tasks: {guard/graph_tasks: "4,668 tasks"}
refused-result: {guard/result_gather: "191 MiB"}
leak-of-events: {memory_leak/logs: "Logged events"}
leak-of-datasets: {memory_leak/published_data: "Published datasets"}
leak-of-exceptions: {memory_leak/task_errors: "exceptions of failed tasks", task_failure/all_tasks: "tasks failed"}
leak-of-task-names: {memory_leak/task_history: "Old task names"}
large-dataset: {memory_spike/published_data: "into datasets"}
large-exceptions: {task_failure/all_tasks: "tasks failed"}
health-checks-on-the-status-page: {stall/dashboard: "dashboard"}
full-collection: {memory_spike/unknown: "No one graph", stall/gc: "in garbage collection"}
slow-graph-build: {stall/graph_build: "building a task graph", stall/dashboard: "dashboard"}
stopped-scheduler: {stall/not_running: "stopped or suspended"}
all-workers-leave: {worker_loss/many_at_once: "3 of 3"}
graph-never-builds:
  stuck/graph_build: __getitem__
forgotten-join-key:
  worker_loss/memory_all_tasks: That is the `merge` at
workers-walltime: {worker_loss/walltime: reached the walltime; the job has no workers left}
a-flood-of-tiny-tasks: {overload/tiny_tasks: tasks a second}
killed-on-threads: {job_failure/out_of_memory: "`fill` task ran the process out of memory"}
pairs-in-the-largest-field: {worker_loss/memory_skewed_task: with the square of their input}
skewed-group-with-its-key: {worker_loss/memory_skewed_task: commonest value of `user` has about 6}
schedulers-walltime: {interrupted/walltime: [walltime is, reached its walltime]}
workers-lack-a-module-and-stay-away:
  worker_loss/missing_module: the job has no workers left
