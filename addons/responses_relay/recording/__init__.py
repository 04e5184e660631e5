"""Recordings: their files, their turns, and replay."""
