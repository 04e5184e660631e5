"""Where a finished exchange goes: the log, the totals, its flow, the recording, usage and spans."""
