# As verdicts.yaml, for causes that were provoked too mildly to be sent. The labels are model-labelled.
large-exceptions: {memory_spike/task_errors: "of exceptions"}
slow-client: {slow_client/graph_build: "building its graph"}
own-code-holds-the-gil: {stall/user_code: "your own code"}
pinned-tasks: {starvation/priority_inversion: "`pinned`"}
one-task-fails: {task_failure/some_tasks: "`ValueError`"}
