"""What can go wrong in launching a relay or a client."""


class UserError(Exception):
    """A problem that the user can mend. Its text is shown as one line."""


class RelayDied(UserError):
    """Its text refers the user to the relay's log, which must therefore be kept."""
