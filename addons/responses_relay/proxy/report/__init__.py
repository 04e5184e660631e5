"""Where reports go: the log, comments, metrics and the content view."""
