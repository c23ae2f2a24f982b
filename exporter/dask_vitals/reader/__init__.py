"""What any reader of a recording runs: the exporter, the commands and a watched client."""
