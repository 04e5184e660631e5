"""The addons of a relay that keeps running: its signals, its stopping and its listeners."""
