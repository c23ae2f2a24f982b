"""The only code that changes what a cluster does. All of it is off unless it is configured."""
