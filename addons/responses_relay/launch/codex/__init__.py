"""Sending Codex through the relay. It reads no OPENAI_BASE_URL, so each start gets `-c` arguments.

A Codex that is the command itself gets them from `run`. One that starts later gets them from
`launcher`, which `interception` puts in its way. One that escapes that is held by `trap`.
"""
