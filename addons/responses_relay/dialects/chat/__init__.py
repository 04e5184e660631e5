"""Serves Responses clients from a server that speaks only chat completions.

`dialect` puts the two directions together.

- The request: `request` translates its fields, `messages` and `content` its items, and `tools` its
  tools. `histories` spares a continuing conversation the work.
- The reply: `reply` reads it, `output` and `tool_calls` make items of it, `events` writes them, and
  `failures` words its errors.
- `reasoning` and `values` serve both.
"""
