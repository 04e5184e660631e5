"""What the relay shares with the pytest plugin, whose own package holds this folder too.

Both folders run on Python 3.10, need nothing but pytest, and import each other by relative names.
"""

VERSION = "0.3.0"
"""Of both packages. The plugin works only with a relay of its own version."""
