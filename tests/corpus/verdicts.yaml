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
