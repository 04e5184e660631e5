"""One request, from its arrival to its record. `driver.py` takes it through."""
