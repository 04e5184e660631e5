"""The usage file: each live turn's counts and cost, in SQLite. It holds no conversation text."""
