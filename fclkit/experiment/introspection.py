"""What can be seen of a user's method, so that two versions of it are never taken for one."""

import inspect
from contextlib import suppress
from typing import Any

from fclkit._utils.digests import digest

PLAIN = bool | int | float | str


def arguments(method: Any) -> dict[str, Any]:
    """The constructor's plain arguments: as the object keeps them, or else their defaults."""
    parameters = inspect.signature(type(method)).parameters
    values = {name: getattr(method, name, each.default) for name, each in parameters.items()}
    return {name: value for name, value in values.items() if isinstance(value, PLAIN)}


def code_digest(method: Any) -> str:
    """A hash of the functions and constants in its class and that class's bases."""
    parts = []
    for base in type(method).__mro__:
        if base.__module__.partition(".")[0] in ("builtins", "typing", "fclkit", "torch"):
            continue
        for name, member in vars(base).items():
            if isinstance(member, PLAIN) and not name.startswith("_"):
                parts.append(f"{name}={member!r}")
            elif inspect.isfunction(function := getattr(member, "__func__", member)):
                with suppress(OSError):  # generated, or typed at a prompt
                    parts.append(inspect.getsource(function))
    return digest(parts)[:16]
