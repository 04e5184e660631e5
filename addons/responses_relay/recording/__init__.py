"""Recordings: their files in each form, their turns, and keeping credentials out of them."""
