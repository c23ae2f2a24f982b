"""What the exporter sends by itself, each on a thread of its own, since any of it may hang."""
