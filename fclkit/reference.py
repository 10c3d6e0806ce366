"""`python -m fclkit.reference` prints docs/api.md, from the public docstrings."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

import fclkit
from fclkit import workbook
from fclkit.experiment.outcome import Run

OPENING = """# API reference

This page is made from the docstrings by `make refresh`, so `help()` in Python shows the same text.
A mistake that you can mend raises `fclkit.FclkitError`, which is a `ValueError`.
"""


def _signature(function: Any) -> inspect.Signature:
    """Without the types, which the docstring gives in plainer words."""
    given = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in given if p.name != "self"])


def _entries(name: str, thing: Any, level: int = 2) -> Iterator[str]:
    summary, _, rest = (inspect.getdoc(thing) or "").partition("\n\n")
    yield f"{'#' * level} `{name}`\n"
    if inspect.isroutine(thing):
        yield f"`{name.rpartition('.')[2]}{_signature(thing)}`\n"
    yield f"{summary}\n"
    if rest and not inspect.ismodule(thing):
        yield f"```text\n{rest}\n```\n"
    if inspect.ismodule(thing):
        members = [(member, getattr(thing, member)) for member in thing.__all__]
    else:
        members = inspect.getmembers(thing, inspect.isroutine) if inspect.isclass(thing) else []
    for member, own in members:
        is_ours = str(getattr(own, "__module__", "")).startswith("fclkit")
        if is_ours and own.__doc__ and not member.startswith("_"):
            yield from _entries(f"{name}.{member}", own, level + 1)


def page() -> str:
    public = {f"fclkit.{name}": getattr(fclkit, name) for name in fclkit.__all__}
    public |= {"fclkit.workbook": workbook, "Run": Run}
    return "\n".join([OPENING, *(part for item in public.items() for part in _entries(*item))])


if __name__ == "__main__":
    sys.stdout.buffer.write(page().encode())
