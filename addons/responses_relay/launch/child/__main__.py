"""The child's entry point. Its argument names the module whose `main` serves the parent."""

import importlib
import sys

from responses_relay.launch import gc_paused

with gc_paused():
    module = importlib.import_module(sys.argv[1])
module.main()
