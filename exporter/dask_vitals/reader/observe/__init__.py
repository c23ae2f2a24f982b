"""Follows recordings, and adds what only an outsider can see: silence, process state and death."""
