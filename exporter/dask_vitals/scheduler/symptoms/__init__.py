"""What cuts readings into episodes. Memory and stalls run on the watcher thread, the rest on the loop."""
