"""Reading a reply: its stream, its events and its outcome."""
