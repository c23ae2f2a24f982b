"""The user's side: talking to a scheduler, and reporting what a client does before it submits."""
