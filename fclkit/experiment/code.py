"""A hash of the code that is loaded, and of all the functions and values that it uses.

It reads bytecode and never source. So it sees what will really run, it needs no file, and
comments, docstrings, line numbers and paths do not move it. Installed libraries count by name.
"""

import copyreg
import dis
import inspect
import os
import site
import sys
import sysconfig
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from importlib import import_module
from importlib.util import find_spec, resolve_name
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import torch

from fclkit._utils.digests import array_digest, digest

LIBRARY_FOLDERS = (
    f"{Path(__file__).parents[1]}{os.sep}",
    sysconfig.get_path("stdlib"),
    *(folder for folder in site.getsitepackages() if folder.endswith("-packages")),
    site.getusersitepackages(),
)
PLAIN = (type(None), bool, int, float, complex, str, bytes)
MADE_BY_PYTHON = 1 << 9  # the flag of a class that is not compiled into the interpreter
READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
LOOKUPS = ("LOAD_ATTR", "LOAD_METHOD")
GROWS = ("append", "extend", "add", "update")


def code_digest(root: Any, home: str = "") -> str:
    """The hash of a class, an object or any other value, with everything that it reaches.

    The package of the module `home` is followed even if it is installed.
    """
    package = home.partition(".")[0]
    return _Walk(None if package in ("fclkit", *sys.stdlib_module_names) else package).hash(root)


def builtin_digest(cls: type) -> str:
    """The hash of the classes of ours that this one is or inherits from, and of all they use."""
    ours = tuple(base for base in cls.__mro__ if base.__module__.startswith("fclkit."))
    return _Walk("fclkit").hash(ours)


def written_by(cls: type, methods: Iterable[str]) -> set[str]:
    """The attributes that these methods assign or add to, themselves or through other methods."""
    written, waiting = set(), list(methods)
    for name in waiting:
        for member in (inspect.unwrap(vars(base).get(name)) for base in cls.__mro__):  # type: ignore[arg-type]
            steps = _instructions(member.__code__) if isinstance(member, FunctionType) else ()
            for step, after in pairwise(steps):
                if step.opname == "STORE_ATTR" or (
                    step.opname in LOOKUPS and after.argval in GROWS
                ):
                    written.add(step.argval)
                elif step.opname in LOOKUPS and step.argval not in (*waiting, "__init__"):
                    waiting.append(step.argval)
    return written


class _Walk:
    """Numbers each object when it is first met, so that cycles end and addresses play no part."""

    def __init__(self, package: str | None) -> None:
        self.waiting: deque[Any] = deque()
        self.met: dict[int, tuple[int, Any]] = {}  # it holds each object, or its id could recur
        self.package = package  # it is followed even if it is installed

    def hash(self, root: Any) -> str:
        parts = [self.refer(root)]
        while self.waiting:
            parts.append(self.refer(self.contents(self.waiting.popleft())))
        return digest(parts)[:16]

    def refer(self, value: Any) -> Any:
        if type(value) in PLAIN:
            return repr(value)
        if type(value) is tuple:
            return [self.refer(each) for each in value]
        if type(value) is frozenset:
            return {"set": self.refer(tuple(sorted(value, key=repr)))}
        if id(value) not in self.met:
            self.met[id(value)] = len(self.met), value
            self.waiting.append(value)
        return self.met[id(value)][0]

    def contents(self, value: Any) -> Any:
        """What an object consists of, in nested tuples."""
        if isinstance(value, ModuleType):
            return self.module(value, set())
        if isinstance(value, type):
            return self.members(value)
        if isinstance(value, FunctionType):
            return self.function(value)
        if isinstance(value, CodeType):
            steps = ((step.opname, step.argval) for step in _decoded(value, id(value)))
            return value.co_varnames, value.co_exceptiontable, *steps
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return value.func
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return str(value)  # torch fills an operator's tables as it is used
        if isinstance(value, torch.Tensor) and not value.is_meta:
            flat = value.detach().cpu().to_dense().contiguous().flatten()
            return str(value.dtype), tuple(value.shape), flat.view(torch.uint8).numpy()
        if type(value) is np.ndarray:
            return value.tolist() if value.dtype.hasobject else array_digest(value)
        if type(value) is list:
            return "list", *value
        if type(value) in (dict, MappingProxyType):
            return "dict", *value.items()
        if type(value) is set:
            return frozenset(value)
        return _pickled_form(value)

    def is_library(self, scope: Mapping[str, Any]) -> bool:
        """Whether these are the globals of an installed module."""
        package, file = scope.get("__name__", "__main__").partition(".")[0], scope.get("__file__")
        if package in (self.package, "__main__"):
            return False
        return file.startswith(LIBRARY_FOLDERS) if file else package in sys.stdlib_module_names

    def module(self, module: ModuleType, names: set[str]) -> Any:
        """Of a user's module, the attributes among `names`; or all, if code names none of them."""
        held = vars(module)
        if self.is_library(held):
            return module.__name__
        public = {name for name in held if not name.startswith("__")}
        parts = {name: held[name] for name in sorted(public & names or public)}
        for name in public & names:
            if isinstance(held[name], ModuleType):  # as in package.module.function
                parts[name] = self.module(held[name], names - {name})
        return tuple(parts.items())

    def members(self, cls: type) -> Any:
        scope = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        from_exec = cls.__module__ == "builtins" and cls.__flags__ & MADE_BY_PYTHON
        if self.is_library(scope) and not from_exec:
            return cls.__module__.partition(".")[0], cls.__qualname__
        defaults = ()
        with suppress(ValueError, TypeError):  # pydantic takes its fields' defaults off the class
            defaults = tuple(each.default for each in inspect.signature(cls).parameters.values())
        return (
            cls.__bases__,
            type(cls),
            defaults,
            *(
                (name, member)
                for name, member in sorted(vars(cls).items())
                # Python, abc and typing keep their own books in a class, and write in them later.
                if self.is_users(member) or not name.startswith(("__", "_abc_", "_is_protocol"))
                if not _repeats_a_base(cls, name, member)  # cloudpickle drops those
            ),
        )

    def is_users(self, member: Any) -> bool:
        """Whether this is a function of the user's, perhaps under a decorator."""
        inner = inspect.unwrap(member) if callable(member) else None
        return isinstance(inner, FunctionType) and not self.is_library(inner.__globals__)

    def function(self, function: FunctionType) -> Any:
        code, scope = function.__code__, function.__globals__
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                cells[name] = cell.cell_contents
        if self.is_library(scope):
            inner = vars(function).get("__wrapped__") or tuple(cells.values())
            return code.co_qualname, inner, vars(function).get("registry")  # of singledispatch
        steps = list(_instructions(code))
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        asked = defaultdict(set)  # by variable: its attributes, with None if it is used whole
        for step, after in pairwise(steps):
            if step.opname in READS and not step.argval.startswith("__"):
                asked[step.argval].add(after.argval if after.opname in LOOKUPS else None)
        values = scope | cells
        used = [
            (name, self.part(values[name], asked[name], names))
            for name in sorted(asked.keys() & values.keys())
            if asked[name] != {"append"}  # a log, on which no result depends
        ]
        used += [item for item in sorted(vars(function).items()) if not item[0].startswith("__")]
        if names & {"environ", "getenv"}:
            texts = {step.argval for step in steps if isinstance(step.argval, str)}
            used += [(name, os.environ[name]) for name in sorted(texts & os.environ.keys())]
        imported = (self.module(each, names) for each in self.imports(steps, scope))
        return code, function.__defaults__, function.__kwdefaults__, *used, *imported

    def part(self, value: Any, attributes: set[Any], names: set[str]) -> Any:
        """As much of a value as a function can see that asks it only for these attributes."""
        if isinstance(value, ModuleType):
            return self.module(value, set() if None in attributes else names)
        held = {} if callable(value) else getattr(value, "__dict__", {})
        if attributes <= held.keys():
            return tuple((name, held[name]) for name in sorted(attributes))
        return value

    def imports(self, steps: list[dis.Instruction], scope: dict[str, Any]) -> Iterator[ModuleType]:
        """The user's modules that a function imports when it is called."""
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError, ValueError):  # the function may be ready for that
                    name = resolve_name("." * level.argval + step.argval, scope.get("__package__"))
                    top = find_spec(name.partition(".")[0])
                    file = top.origin if top and top.has_location else None
                    if not self.is_library({"__name__": name, "__file__": file}):
                        yield import_module(name)


@lru_cache(4096)
def _decoded(code: CodeType, address: int) -> tuple[dis.Instruction, ...]:
    """This takes most of a walk's time. The address keeps equal code objects apart."""
    return tuple(dis.get_instructions(code))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of a function, and then of the functions and comprehensions inside it."""
    yield from (step for step in _decoded(code, id(code)) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _repeats_a_base(cls: type, name: str, member: Any) -> bool:
    held = next((vars(base)[name] for base in cls.__mro__[1:] if name in vars(base)), ...)
    return held is member or (type(held) is type(member) in PLAIN and held == member)


def _pickled_form(value: Any) -> Any:
    """Any other object, by the parts from which pickle would rebuild it."""
    if inspect.getattr_static(value, "__wrapped__", None):  # such as a classmethod or lru_cache
        return type(value), value.__wrapped__
    # `from random import shuffle` gives a method of a global generator, which the loop seeds.
    if inspect.isroutine(value) and hasattr(value, "__self__"):
        home = sys.modules.get(type(value.__self__).__module__)
        if getattr(home, name := value.__name__, None) is value:
            return name
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        parts = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # such as a lock or an open file, which holds no value
        return type(value)
    if isinstance(parts, str):
        return parts
    return *parts[:3], *(tuple(items or ()) for items in parts[3:5])
