"""Where notes and kept turns live: in memory, SQLite or Redis."""
