"""The relay's driver and its memory state under seeded faults, with no sockets and a fake clock.

Only `over_http.py`, `over_socket.py`, `world.py` and `plants.py` call the relay. The rest is the
model: clients, servers, and a referee that compares what the one sent with what the other saw.
"""
