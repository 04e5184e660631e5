"""The child that serves the pytest plugin, one test at a time."""
