"""A small real cluster that is made to misbehave."""
