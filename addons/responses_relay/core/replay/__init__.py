"""Finding the recorded reply to a live request."""
