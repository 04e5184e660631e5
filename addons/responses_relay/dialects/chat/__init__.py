"""Serves Responses clients from a server that speaks only chat completions.

`dialect` puts the two directions together.

- The request: `request` translates its fields, and `tools` and `schemas` its tools. `messages`
  reads its items, with `content`, `arguments` and `steps`, and `transcript` writes them.
  `histories` spares a continuing conversation the work. `nested_fields` refuses what chat cannot
  serve. `workarounds` and `substitutes` have the forms that only some servers need, and `wording`
  the words in which they ask for them.
- The reply: `reply` reads it, `output`, `think_tags` and `tool_calls` make items of it, `response`
  has the object that holds them, and `failures` words its errors. Its events are written by
  `api/writer.py`.
- `reasoning` and `values` serve both.
"""
