"""Editing what mitmdump prints of each flow, for which it has no hook."""

from collections.abc import Callable
from typing import Any

from mitmproxy import ctx
from mitmproxy.flow import Flow

type PrintEdit = Callable[[str], str]


def edit_flows_with(edit_for: Callable[[Flow], PrintEdit]) -> None:
    """Have all that mitmdump prints of a flow pass through that flow's edit.

    mitmdump asks `match` whether to print a flow, and then gives each piece to `echo`.
    """
    dumper = ctx.master.addons.get("dumper")
    if dumper is None:
        return
    stock = type(dumper)
    edit: PrintEdit = str

    def match(flow: Flow) -> bool:
        nonlocal edit
        is_printed: bool = stock.match(dumper, flow)
        if is_printed:
            edit = edit_for(flow)
        return is_printed

    def echo(text: str, *arguments: Any, **style: Any) -> None:
        stock.echo(dumper, edit(text), *arguments, **style)

    vars(dumper).update(match=match, echo=echo)


def print_flows_as_before() -> None:
    dumper = ctx.master.addons.get("dumper")
    if dumper:
        vars(dumper).pop("match", None)
        vars(dumper).pop("echo", None)
