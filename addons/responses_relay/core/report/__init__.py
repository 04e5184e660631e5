"""What the relay tells of its exchanges: facts, totals and transcripts."""
