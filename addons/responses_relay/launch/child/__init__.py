"""A relay in a child process, for `run` and the pytest plugin.

The parent calls it over its stdin and stdout, one JSON line each way, so no route controls it.
When its stdin closes, as it does however the parent dies, it stops.
"""
