# The causes of the reasons in each recording, going by what its program did.
every-ending:
  [task_error, killed_worker, input_too_large, shuffle_failed, graph_rejected, client_error, lost_data, cancelled, client_left]
graph-never-builds: [scheduler_ended]
workers-with-an-older-dask: [version_mismatch]
whole-series-in-one-chunk: [input_too_large]
no-worker-fits-in-time: [unmet_requirement]
