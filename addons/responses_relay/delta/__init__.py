"""Sending only what is new: checkpoints, the plan, and the reasons for a miss."""
