"""Measurements and long runs. Each module runs with `python -m`; the justfile names them."""
