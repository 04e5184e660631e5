"""A relay in a child process, for `run` and `suite`.

`run` calls it over its stdin and stdout, one JSON line each way.
When its stdin closes, as it does however the parent dies, it stops.
"""
