"""Comparing two recorded runs, for `diff` and `show`."""
