"""Methods by name: the built-in ones, and users' classes."""

import dataclasses
import importlib.util
import inspect
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from fclkit._utils.checks import Count, check
from fclkit.baselines import forms
from fclkit.baselines.endtoend.models import MODELS
from fclkit.closed_form import methods as closed_form
from fclkit.errors import FclkitError, unknown
from fclkit.fedae.method import FedAE
from fclkit.method import implements, trait

# Each is a dataclass whose fields are its settings, with a `label` and a `version`.
METHODS: dict[str, type[Any]] = {
    **closed_form.METHODS,
    "fedae": FedAE,
    **forms.METHODS,
}

# The loop's own setting: it overrides the budget for one method that trains in rounds.
EPOCHS = "epochs"

Takes = Literal["features", "standardised", "blocks", "images"]

REQUIRED = {
    "start": ("setup",),
    "client_step": ("clients", "round"),
    "server_step": ("uploads", "round"),
    "scores": ("x", "client"),
}


def is_builtin(spec: Any) -> bool:
    return isinstance(spec, str) and spec in METHODS


def builtins(model: str | None = None) -> dict[str, type[Any]]:
    """With a `model`, the gradient baselines train that image network."""
    return METHODS | MODELS[model] if model else METHODS


def settings_of(cls: type) -> dict[str, dataclasses.Field]:
    """The settings of a built-in class, or those that a user's class inherits unchanged."""
    fields = [f for f in getattr(cls, "__dataclass_fields__", {}).values() if f.init]
    taken = inspect.signature(cls).parameters
    is_ours = cls in METHODS.values() or cls.__module__.startswith("fclkit.")
    return {
        field.name: field
        for field in fields
        if field.name in taken and taken[field.name].default is field.default
        if is_ours or "source" in field.metadata
    }


def arguments(method: Any) -> dict[str, Any]:
    """The constructor's arguments: as the object keeps them, or else their defaults."""
    parameters = inspect.signature(type(method)).parameters
    values = {name: getattr(method, name, each.default) for name, each in parameters.items()}
    return {name: value for name, value in values.items() if value is not inspect.Parameter.empty}


def candidates(cls: type, width: int) -> dict[str, tuple[Any, Sequence[Any]]]:
    """The settings that a search may change: each one's default, and the values to try."""
    found = {}
    for name, field in settings_of(cls).items():
        if values := field.metadata.get("candidates"):
            values = values(width) if callable(values) else values
            found[name] = (
                values[len(values) // 2] if field.default is None else field.default,
                values,
            )
    given = inspect.signature(cls).parameters
    for name, values in check("candidates", trait(cls, "candidates"), dict[str, list[Any]]).items():
        if name not in given or given[name].default is inspect.Parameter.empty:
            raise FclkitError(
                f"{cls.__name__}.candidates names {name}. Make that an argument of the class, "
                "with a default from which the search starts."
            )
        found[name] = found[name][0] if name in found else given[name].default, values
    return found


def on_images(specs: list[Any], model: str | None) -> list[str]:
    """The built-in methods among these that take images."""
    return [spec for spec in specs if is_builtin(spec) and builtins(model)[spec].takes == "images"]


def check_model(model: Any, specs: list[Any] | None) -> str | None:
    if model is None:
        return None
    if not isinstance(model, str) or model not in MODELS:
        raise unknown("model", model, MODELS)
    if specs is not None and not any(is_builtin(spec) and spec in MODELS[model] for spec in specs):
        raise FclkitError(
            f"model={model} applies to {', '.join(MODELS[model])}, and methods names none of them. "
            "Add one, or drop it. The frozen network of the others is set by backbone."
        )
    return model


def takes_blocks(specs: list[Any] | None) -> bool:
    """Whether data should be loaded with its blocks. It imports users' files."""
    return any(trait(resolved(spec), "takes") == "blocks" for spec in specs or [])


def resolved(spec: Any, model: str | None = None) -> Any:
    """The class or object that one of a run's `methods` stands for."""
    if is_builtin(spec):
        return builtins(model)[spec]
    return _from_file(spec) if isinstance(spec, str) else spec


def settings_key(spec: Any) -> str:
    """What a method is called in `settings`: a built-in's name, or the name of a user's class."""
    if isinstance(spec, str):
        return spec.rpartition(":")[2]
    return (spec if inspect.isclass(spec) else type(spec)).__name__


def lacks_images(method: str, dataset: str) -> FclkitError:
    return FclkitError(
        f"{method} trains on images, and {dataset} holds only features. Give a built-in dataset "
        "or a folder of class folders, or run a method that takes features."
    )


def check_methods(value: Any) -> list[Any]:
    """A list of built-in names, `file.py:Class` names, classes and objects."""
    if isinstance(value, str):
        value = [part.strip(" '\"") for part in value.strip("[] ").split(",") if part.strip()]
    specs = list(value) if isinstance(value, list | tuple) else [value]
    if not specs:
        raise FclkitError("methods is empty. Name at least one, as in methods=[afcl,fedavg].")
    for spec in specs:
        if isinstance(spec, str) and spec not in METHODS:
            file, _, name = spec.rpartition(":")
            if spec.endswith(".py"):
                raise FclkitError(f"Name the class in {spec}, as in {spec}:MyMethod.")
            if not (file.endswith(".py") and name.isidentifier()):
                raise unknown("method", spec, [*METHODS, "my_file.py:MyMethod"])
            if not Path(file).expanduser().is_file():
                raise FclkitError(f"There is no file {file}. Check the path in {spec}.")
        elif isinstance(spec, int | float | None):
            raise unknown("method", spec, METHODS)
        if specs.count(spec) > 1:
            raise FclkitError(f"methods names {settings_key(spec)} twice. Name it once.")
    return specs


def check_settings(
    value: Any, methods: list[Any] | None, model: str | None = None
) -> dict[str, dict[str, Any]]:
    """Settings by method. With `methods=None`, any built-in method may be named."""
    value = {} if value is None else value
    if not (isinstance(value, Mapping) and all(isinstance(v, Mapping) for v in value.values())):
        raise FclkitError(
            f'settings must look like {{"fedprox": {{"mu": 0.1}}}}, not {value!r}. '
            "On the command line that is fedprox.mu=0.1; with papermill, pass it through -y."
        )
    running = list(METHODS if methods is None else map(settings_key, methods))
    checked = {}
    for method, given in value.items():
        if method in METHODS and method not in running:
            raise FclkitError(f"There are settings for {method}. Add it to methods, or drop them.")
        if method not in running:
            raise unknown("method in settings", method, running)
        known: dict[str, Any] = {EPOCHS: Count}
        if builtin := builtins(model).get(method):
            types = {name: field.type for name, field in settings_of(builtin).items()}
            known = types if builtin.one_shot else known | types
            for name in given.keys() - known.keys():
                raise unknown(f"{method} setting", name, known or ["(it has none)"])
        checked[method] = {
            name: check(f"{method}.{name}", setting, known[name]) if name in known else setting
            for name, setting in given.items()
        }
    return checked


def build_method(spec: Any, settings: Mapping[str, Any], model: str | None = None) -> Any:
    """A method object that follows the protocol, or an error that says what it lacks."""
    method = resolved(spec, model)
    name = settings_key(method)
    if inspect.isclass(method):
        try:
            inspect.signature(method).bind(**settings)
        except TypeError as error:
            raise FclkitError(
                f"{name} cannot be built: {error}. Give its arguments defaults, or set them "
                f"as in {name}.argument=value."
            ) from None
        method = method(**settings)
    elif settings:
        raise FclkitError(f"{name} is built already. Pass the class, or drop its settings.")
    _check_protocol(method, name)
    return method


def _from_file(spec: str) -> Any:
    file, _, name = spec.rpartition(":")
    path = Path(file).expanduser().resolve()
    module_spec = importlib.util.spec_from_file_location(f"fclkit_user_{path.stem}", path)
    assert module_spec
    module = sys.modules[module_spec.name] = importlib.util.module_from_spec(module_spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # it may import its neighbours
    try:
        # Not through the import system, whose bytecode cache can miss a quick edit.
        exec(compile(path.read_bytes(), file, "exec"), vars(module))
    except Exception as error:
        raise FclkitError(
            f"{file} failed to import: {type(error).__name__}: {error}. Run it alone to see where."
        ) from error
    classes = [key for key, value in vars(module).items() if inspect.isclass(value)]
    if name not in classes:
        raise unknown(f"class in {file}", name, classes or ["(it has none)"])
    return getattr(module, name)


def _check_protocol(method: Any, name: str) -> None:
    lacking = []
    for step, names in REQUIRED.items():
        try:
            function: Any = getattr(method, step) if implements(method, step) else None
            inspect.signature(function).bind(*names)
        except TypeError:
            lacking.append(f"{step}(self, {', '.join(names)})")
    if lacking:
        raise FclkitError(
            f"{name} is not a method yet: it needs {' and '.join(lacking)}. "
            "help(fclkit.Method) says what each step does."
        )
    check(f"{name}.takes", trait(method, "takes"), Takes)
    check(f"{name}.version", trait(method, "version"), int | float | str | None)
