"""Flow files: recording, replay and dry runs."""
