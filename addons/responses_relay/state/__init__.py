"""Where notes and kept conversations live: memory, SQLite or Redis, behind `interface.State`."""
