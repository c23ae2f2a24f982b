"""What only reads the scheduler's tables, on the event loop and a slice at a time."""
