"""The clock of live exchanges."""

import time


class UnixClock:
    """Live exchanges' time, which prices, the usage file and spans all read as Unix time.

    It follows the system's time forward, as after a sleep, but never runs backward.
    """

    def __init__(self) -> None:
        self._offset = float("-inf")

    def __call__(self) -> float:
        unix = time.time()
        steady = time.monotonic()
        self._offset = max(self._offset, unix - steady)
        return steady + self._offset
