"""Finding out what a server really does, for `check`, and a model's window, also for `run`."""
