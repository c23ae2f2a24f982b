"""Units, and the windows and buckets that the probe and the exporter must agree on."""

KiB, MiB, GiB = 2**10, 2**20, 2**30

GC_BUCKETS = (0.001, 0.01, 0.1, 0.5, 1.0, 3.0, 10.0, 30.0, 60.0)
STALL_BUCKETS = (0.25, 0.5, 1.0, 3.0, 10.0, 30.0, 60.0, 300.0)

LIVE_STATE_SECONDS = 0.3  # A running probe writes a live state at least this often.
PEAK_WINDOW_SECONDS = 60
PHASE_PEAK_WINDOW_SECONDS = 6
REPEAT_WINDOW_SECONDS = 600.0
OUTAGE_MINUTES = 35  # How long a message is offered, and remembered: an outage of 30, and time to recover.
STUCK_SECONDS = 120.0
CUT_OFF_SECONDS = 30.0  # A tunnel or a VPN that drops is usually back within this time.


def is_at_walltime(time: float, walltime: float) -> bool:
    """SLURM checks its limits twice a minute, and then gives a job some time to end."""
    return bool(walltime) and -2.0 <= time - walltime <= 300.0
