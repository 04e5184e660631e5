"""`relay_inject`: which requests to a model fail on purpose, and how."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from responses_relay.support.text import clip, counted, inert

FORM = "N:STATUS, N:cut, N:stall=SECONDS or N:failed=CODE, such as 2:429"
_MOST_SECONDS = 3600
_SPEC = re.compile(r"([0-9]{1,9}):(\w+)(?:=(.*))?", re.ASCII)
_AROUND_SIGN = re.compile(r"(?:(?<!\s)\s++)?([:=])\s*")
_BETWEEN = re.compile(r"[,\s]+")
_SECONDS = re.compile(r"([0-9]++\.?[0-9]*|\.[0-9]+)s?")
_STATUS = re.compile(r"[45][0-9][0-9]")
_CODE = re.compile(r"[\w.-]{1,100}", re.ASCII)


class FaultKind(StrEnum):
    STATUS = "status"
    CUT = "cut"
    STALL = "stall"
    FAILED = "failed"


@dataclass(frozen=True)
class InjectedFault:
    number: int
    """Of the request to a model that meets it, from 1. A retry is a request too."""
    kind: FaultKind
    value: str = ""
    """The status, the seconds or the code."""

    def __str__(self) -> str:
        if self.kind is FaultKind.STATUS:
            return f"{self.number}:{self.value}"
        if self.value:
            return f"{self.number}:{self.kind}={self.value}"
        return f"{self.number}:{self.kind}"


def parse_faults(texts: Iterable[str]) -> tuple[InjectedFault, ...]:
    """Each text may hold several. Raises `ValueError`, whose words follow the option's name."""
    faults: dict[int, InjectedFault] = {}
    for text in texts:
        for spec in filter(None, _BETWEEN.split(_AROUND_SIGN.sub(r"\1", text))):
            _add(faults, _parse_fault(spec))
    return tuple(faults.values())


def _add(faults: dict[int, InjectedFault], fault: InjectedFault) -> None:
    other = faults.setdefault(fault.number, fault)
    if other != fault:
        raise ValueError(f"gives request {fault.number} two faults: {other} and {fault}")


def _parse_fault(spec: str) -> InjectedFault:
    shown = f"'{inert(clip(spec, 60))}'"
    match = _SPEC.fullmatch(spec)
    if not match:
        raise ValueError(f"takes {FORM}, not {shown}")
    number = int(match[1])
    kind = match[2].lower()
    value = match[3] or ""
    if number == 0:
        raise ValueError(f"counts requests from 1, so {shown} names none")
    if kind.isdecimal() and not value:
        if not _STATUS.fullmatch(kind):
            raise ValueError(f"takes a status from 400 to 599, not {shown}")
        return InjectedFault(number, FaultKind.STATUS, kind)
    if kind == FaultKind.CUT and not value:
        return InjectedFault(number, FaultKind.CUT)
    if kind == FaultKind.STALL:
        seconds = _SECONDS.fullmatch(value)
        if not seconds or not 0 < float(seconds[1]) <= _MOST_SECONDS:
            raise ValueError(
                f"takes a stall of more than 0 and at most {_MOST_SECONDS} seconds, "
                f"such as {number}:stall=30, not {shown}"
            )
        return InjectedFault(number, FaultKind.STALL, seconds[1])
    if kind == FaultKind.FAILED:
        if not _CODE.fullmatch(value):
            raise ValueError(
                f"takes an error's code, such as {number}:failed=server_error, not {shown}"
            )
        return InjectedFault(number, FaultKind.FAILED, value)
    raise ValueError(f"takes {FORM}, not {shown}")


class Injector:
    """Counts the requests to a model, and gives each fault to its request."""

    def __init__(self, planned: tuple[InjectedFault, ...] = (), takes_more: bool = False) -> None:
        self.planned = planned
        self.is_counting = takes_more or bool(planned)
        """Otherwise it need not be told of any request."""
        self._waiting = {fault.number: fault for fault in planned}
        self._count = 0

    def add(self, faults: Iterable[InjectedFault]) -> None:
        """Plan more faults. Raises `ValueError`, and then adds none."""
        waiting = dict(self._waiting)
        for fault in faults:
            if fault.number <= self._count:
                raise ValueError(
                    f"comes too late for {fault}: the count is already at "
                    f"{counted(self._count, 'request')}, so the next is {self._count + 1}"
                )
            _add(waiting, fault)
        self._waiting = waiting

    def count_request(self) -> InjectedFault | None:
        """The fault that this request meets, if any."""
        self._count += 1
        return self._waiting.pop(self._count, None)

    def unmet(self) -> str | None:
        """A sentence about the faults whose requests have not come."""
        if not self._waiting:
            return None
        faults = ", ".join(str(self._waiting[number]) for number in sorted(self._waiting))
        return f"nothing was injected for {faults}, after {counted(self._count, 'request')} in all."
