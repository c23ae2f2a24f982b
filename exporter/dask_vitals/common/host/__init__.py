"""Facts about processes and cgroups. Whatever a platform cannot tell is None or zero."""
