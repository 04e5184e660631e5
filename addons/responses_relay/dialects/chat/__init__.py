"""Serves Responses clients from a server that speaks only chat completions.

The request: `request` (its fields), `messages`, `turns` and `content` (its items), `tools`, and
`histories`, which spares a continuing conversation the work. The reply: `chunks` and `fragments`
read it, `output` and `calls` make items of it, `events` and `response` write it, and `failures`
words its errors. `reasoning` goes both ways.
"""
