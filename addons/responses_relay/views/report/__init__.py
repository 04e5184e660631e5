"""What `responses-relay report` makes of a recording: its text, its JSON and its page."""
