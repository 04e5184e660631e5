"""Serves Responses clients from a server that speaks only chat completions.

The request: `request` (its fields), `messages` and `content` (its items), `tools`, and `histories`,
which spares a continuing conversation the work. The reply: `chunks` and `calls` read it, `events`
and `response` write it, and `failures` words its errors. `reasoning` goes both ways.
"""
