"""What every signal builds on: hooks, the ledger of work, episodes, timers and the probe's threads."""
