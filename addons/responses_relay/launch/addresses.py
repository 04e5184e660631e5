"""A server's URL, in a form that can be compared."""

from responses_relay.portable.addresses import moved, origin_of, parse

__all__ = ["moved", "origin_of", "parse"]
