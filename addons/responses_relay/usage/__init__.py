"""Conversations, tokens, prices and cache breaks, counted from the records of exchanges."""
