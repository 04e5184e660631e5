"""A relay that lasts as long as one command. `session` is the parent, and `addon` the child."""
