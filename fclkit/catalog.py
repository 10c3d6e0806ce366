"""Methods by name: the built-in ones, and users' classes. Only `build_method` imports torch."""

import importlib.util
import inspect
import json
import pkgutil
import sys
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from fclkit._utils import rules
from fclkit.analytic import settings as analytic
from fclkit.baselines import settings as baselines
from fclkit.baselines.endtoend import settings as endtoend
from fclkit.baselines.fedmgp import settings as fedmgp
from fclkit.errors import FclkitError, unknown
from fclkit.fedae import settings as fedae

BUILTINS = analytic.METHODS | fedae.METHODS | baselines.METHODS | fedmgp.METHODS

MODEL = rules.Choice(tuple(endtoend.METHODS))

# The loop's own setting: it overrides the budget for one method that trains in rounds.
EPOCHS = "epochs"

TAKES = ("features", "blocks", "images")

REQUIRED = {
    "start": ("setup",),
    "client_step": ("clients", "round"),
    "server_step": ("uploads", "round"),
    "scores": ("x", "client"),
}


def is_builtin(spec: Any) -> bool:
    return isinstance(spec, str) and spec in BUILTINS


def builtins(model: str | None) -> dict[str, rules.Builtin]:
    """With a `model`, the gradient baselines train that image network."""
    return BUILTINS | endtoend.METHODS[model] if model else BUILTINS


def on_images(specs: list[Any], model: str | None) -> list[str]:
    """The built-in methods among these that take images."""
    names = {*fedmgp.METHODS, *(endtoend.METHODS[model] if model else ())}
    return [spec for spec in specs if is_builtin(spec) and spec in names]


def check_model(model: Any, specs: list[Any] | None) -> str | None:
    if model is None:
        return None
    trainers = endtoend.METHODS[MODEL.check("model", model)]
    if specs is not None and not any(is_builtin(spec) and spec in trainers for spec in specs):
        raise FclkitError(
            f"model={model} applies to {', '.join(trainers)}, and methods names none of them. "
            "Add one, or drop it. The frozen network of the others is set by backbone."
        )
    return str(model)


def takes_blocks(specs: list[Any] | None) -> bool:
    """Whether data should be loaded with its blocks. It imports the methods."""
    found = (
        pkgutil.resolve_name(BUILTINS[spec].path) if is_builtin(spec) else _resolved(spec)
        for spec in specs or []
    )
    return any(getattr(method, "takes", None) == "blocks" for method in found)


def _resolved(spec: Any) -> Any:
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
        if isinstance(spec, str) and spec not in BUILTINS:
            file, _, name = spec.rpartition(":")
            if spec.endswith(".py"):
                raise FclkitError(f"Name the class in {spec}, as in {spec}:MyMethod.")
            if not (file.endswith(".py") and name.isidentifier()):
                raise unknown("method", spec, [*BUILTINS, "my_file.py:MyMethod"])
            if not Path(file).expanduser().is_file():
                raise FclkitError(f"There is no file {file}. Check the path in {spec}.")
        elif isinstance(spec, int | float | None):
            raise unknown("method", spec, BUILTINS)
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
    running = list(BUILTINS if methods is None else map(settings_key, methods))
    checked = {}
    for method, given in value.items():
        if method in BUILTINS and method not in running:
            raise FclkitError(f"There are settings for {method}. Add it to methods, or drop them.")
        if method not in running:
            raise unknown("method in settings", method, running)
        own = {} if method in analytic.METHODS else {EPOCHS: rules.COUNT}
        known: dict[str, rules.Rule] = dict(own)
        if method in BUILTINS:
            known |= {name: one.rule for name, one in builtins(model)[method].settings.items()}
            for name in given.keys() - known.keys():
                raise unknown(f"{method} setting", name, known or ["(it has none)"])
        checked[method] = {
            name: known[name].check(f"{method}.{name}", setting) if name in known else setting
            for name, setting in given.items()
        }
    return checked


def tuned_settings(dataset: str, kind: str, method: str) -> dict[str, Any]:
    """What `fclkit.tuning` chose on held-out training rows, if it has run for this case."""
    text = resources.files("fclkit").joinpath("tuned.json").read_text(encoding="utf-8")
    return (
        json.loads(text)["tuned"].get(dataset, {}).get(kind, {}).get(method, {}).get("settings", {})
    )


def build_method(spec: Any, settings: Mapping[str, Any], model: str | None = None) -> Any:
    """A method object that follows the protocol, or an error that says what it lacks."""
    if is_builtin(spec):
        builtin = builtins(model)[spec]
        defaults = {name: setting.default for name, setting in builtin.settings.items()}
        if model and spec in endtoend.METHODS[model]:
            defaults["pretrained"] = endtoend.PRETRAINED[model]
        return pkgutil.resolve_name(builtin.path)(**(defaults | dict(settings)))
    method = _resolved(spec)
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
    from fclkit.method import Method

    lacking = []
    for step, arguments in REQUIRED.items():
        inherited = getattr(type(method), step, None) is getattr(Method, step)
        try:
            inspect.signature(None if inherited else getattr(method, step)).bind(*arguments)  # type: ignore[arg-type]
        except (AttributeError, TypeError):
            lacking.append(f"{step}(self, {', '.join(arguments)})")
    if lacking:
        raise FclkitError(
            f"{name} is not a method yet: it needs {' and '.join(lacking)}. "
            "help(fclkit.Method) says what each step does."
        )
    if getattr(method, "takes", "features") not in TAKES:
        raise unknown(f"value of {name}.takes", method.takes, TAKES)
