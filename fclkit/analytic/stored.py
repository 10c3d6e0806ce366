"""Statistics on disk: the one format of uploads and models, as docs/sites.md describes it."""

import json
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError, safe_open

from fclkit._utils import rules
from fclkit._utils.files import StrPath, atomic
from fclkit.analytic.classwise import ClassStatistics, packed_size
from fclkit.analytic.recipe import Recipe
from fclkit.analytic.soundness import flaw
from fclkit.analytic.statistics import Statistics
from fclkit.errors import FclkitError

FORMAT = 1
TENSORS = {"gram": "F64", "sums": "F64", "counts": "I64"}
CLASSWISE = "squares"  # a fourth tensor, of afcl-plus
OPTIONAL = {"recipe": asdict(Recipe()), "peaks": None, "nameless": 0}  # header fields
MAX_HEADER = 40_000_000  # bytes; escaping can double it, and safetensors opens 100 MB


@dataclass(frozen=True, eq=False)
class Contents:
    kind: ClassVar[str]
    statistics: Statistics
    columns: list[str] | None = None  # the features' names, if they have any
    features: dict[str, str] | None = None  # backbone and preprocessing, if they are known
    backbone: str | None = None  # its name, which may differ where `features` are the same
    recipe: Recipe = field(default_factory=Recipe)


@dataclass(frozen=True, eq=False)
class Upload(Contents):
    kind = "upload"
    site: str | None = None
    batch: str | None = None


@dataclass(frozen=True)
class Entry:
    """A model's record of an upload that it holds."""

    id: str
    rows: int
    site: str | None
    batch: str | None


@dataclass(frozen=True, eq=False)
class Model(Contents):
    kind = "model"
    gamma: float | str = 1.0
    ledger: tuple[Entry, ...] = ()  # rows that were added in Python have no entry
    # After a removal off the grid: the power of two above each feature's largest sum of squares.
    peaks: list[int] | None = None
    nameless: int = 0  # if it has `columns`: the rows that came without, and were matched by place


Kind = TypeVar("Kind", bound=Contents)


def write(path: StrPath, contents: Contents) -> None:
    statistics = contents.statistics
    arrays = {name: getattr(statistics, name).cpu().contiguous().numpy() for name in TENSORS}
    if isinstance(statistics, ClassStatistics):
        size = packed_size(contents.recipe.class_width(len(statistics.gram)))
        squares = [own.cpu().numpy() for own in statistics.squares]
        arrays[CLASSWISE] = np.array(squares, dtype=np.float64).reshape(-1, size)
    header = {"format": FORMAT, "kind": contents.kind, "crc32": _checksum(arrays)}
    header["labels"] = statistics.labels.tolist()
    header |= {name: getattr(contents, name) for name in _header_fields(type(contents))}
    text = json.dumps(header, default=asdict)
    problem = _header_flaw(json.loads(text), type(contents), *statistics.sums.shape)
    if problem or len(text) > MAX_HEADER:  # never write what `read` would refuse
        problem = problem or f"its names and ledger pass the limit of {MAX_HEADER:,} bytes"
        raise FclkitError(f"{path} was not written: {problem}.")
    with atomic(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, {"fclkit": text}))
        if Path(path).is_file():
            shutil.copymode(path, scratch)  # a private file stays private


def read(path: StrPath, kind: type[Kind]) -> Kind:
    """The file's contents on the CPU. Tensors are loaded only once the header is known good."""
    with _opened(path) as (file, header):
        if header["kind"] != kind.kind:
            raise FclkitError(
                f"{path} is an fclkit {header['kind']}, not an fclkit {kind.kind}. "
                "`fclkit client` makes uploads, and `fclkit server` makes a model of them."
            )
        classes, width = _size(path, file)
        try:
            rules.check_size(width, classes)
        except FclkitError as error:
            raise FclkitError(f"{path}: {error}") from None
        if problem := _header_flaw(header, kind, classes, width):
            raise _damaged(path, problem)
        recipe = Recipe.checked(**header["recipe"])
        arrays = {name: file.get_tensor(name) for name in _tensors(path, file, recipe)}
    gram, sums, counts, *squares = map(torch.from_numpy, arrays.values())
    parts = gram, sums, counts, np.array(header["labels"])
    statistics = ClassStatistics(*parts, squares[0].unbind()) if squares else Statistics(*parts)
    if problem := flaw(statistics, recipe.grid, header["peaks"] if kind is Model else None):
        raise _damaged(path, f"no data could give its statistics, since {problem}")
    if header.get("crc32") != _checksum(arrays):
        raise _damaged(path, "its numbers do not match their checksum")
    header["recipe"] = recipe
    values = {name: header[name] for name in _header_fields(kind)}
    if "ledger" in values:
        values["ledger"] = tuple(Entry(**entry) for entry in values["ledger"])
    return kind(statistics, **values)


def holds(path: StrPath, kind: type[Contents]) -> bool:
    """Whether the file's header says that it is of this kind."""
    try:
        with _opened(path) as (_, header):
            return header["kind"] == kind.kind
    except FclkitError:
        return False


@contextmanager
def _opened(path: StrPath) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        if not Path(path).is_file():
            raise FclkitError(f"There is no file {path}. Check the path.")
        Path(path).open("rb").close()  # safetensors reports any failure as a missing file
        file = safe_open(path, "numpy")
    except OSError as error:
        raise FclkitError(f"Could not read {path}: {error.strerror or error}.") from None
    except SafetensorError:
        raise _damaged(path, "it is cut short, or is no safetensors file") from None
    with file:
        try:
            header = json.loads((file.metadata() or {})["fclkit"])
            version = header["format"]
        except (KeyError, TypeError, ValueError, RecursionError):
            raise _damaged(path, "it has no fclkit header") from None
        if type(version) is int and version > FORMAT:
            raise FclkitError(
                f"{path} has format {version}, and this fclkit reads format {FORMAT}. "
                "Upgrade fclkit to open it."
            )
        if version != FORMAT or header.get("kind") not in (Upload.kind, Model.kind):
            raise _damaged(path, "its format or kind is unknown")
        yield file, OPTIONAL | header


def _damaged(path: StrPath, problem: str) -> FclkitError:
    return FclkitError(
        f"{path} is not a sound fclkit upload or model: {problem}. "
        "Check that it is the right file, then copy it or make it again."
    )


def _size(path: StrPath, file: Any) -> tuple[int, int]:
    slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (no dict)
    slices.pop(CLASSWISE, None)
    if {name: part.get_dtype() for name, part in slices.items()} != TENSORS:
        raise _damaged(path, "its tensors must be gram and sums in float64, and counts in int64")
    gram, sums, counts = (slices[name].get_shape() for name in TENSORS)
    if len(sums) != 2 or not sums[1] or gram != [sums[1]] * 2 or counts != sums[:1]:
        raise _damaged(path, "the shapes of its tensors do not fit together")
    return sums[0], sums[1]


def _tensors(path: StrPath, file: Any, recipe: Recipe) -> list[str]:
    """The names of the tensors, once they are known to be what the recipe makes."""
    classes, width = _size(path, file)
    size = packed_size(recipe.class_width(width))
    own = file.get_slice(CLASSWISE) if CLASSWISE in file.keys() else None  # noqa: SIM118
    found = own and (own.get_dtype(), own.get_shape())
    if found != (("F64", [classes, size]) if size else None):
        raise _damaged(path, f"its tensors are not those of {recipe.method}")
    try:
        recipe.check_size(width, classes)
    except FclkitError as error:
        raise FclkitError(f"{path}: {error}") from None
    return [*TENSORS, CLASSWISE] if size else [*TENSORS]


def _checksum(arrays: dict[str, np.ndarray]) -> int:
    checksum = 0
    for array in arrays.values():
        checksum = zlib.crc32(array.ravel().data, checksum)
    return checksum


def _header_fields(kind: type[Contents]) -> list[str]:
    return [one.name for one in fields(kind) if one.name != "statistics"]


def _header_flaw(header: dict, kind: type[Contents], classes: int, width: int) -> str | None:
    demands: dict[str, tuple[Callable[[Any], bool], str]] = {
        "labels": (
            lambda labels: _are_labels(labels) and len(labels) == classes,
            f"one for each class, of one type, sorted, distinct and at most {rules.MAX_LABEL:,} "
            "characters long",
        ),
        "columns": (
            lambda names: (
                names is None or (_all(names, str) and len(set(names)) == len(names) == width)
            ),
            "a different name for each feature",
        ),
        "features": (
            lambda made: made is None or (type(made) is dict and _all([*made.values()], str)),
            "an object of texts",
        ),
        "backbone": (_is_name, "text"),
        "site": (_is_name, "text"),
        "batch": (_is_name, "text"),
        "gamma": (
            lambda gamma: (
                gamma == "auto"
                or (type(gamma) in (int, float) and 0 <= gamma <= np.finfo(float).max.item())
            ),
            'a number of at least 0, or "auto"',
        ),
        "recipe": (
            lambda recipe: _is_recipe(recipe, width, header["columns"]),
            "a known method, with blocks and a grid that fit it",
        ),
        "peaks": (
            lambda peaks: (
                peaks is None
                or (_all(peaks, int) and len(peaks) == width and max(map(abs, peaks)) <= 1100)
            ),
            "a power of two for each feature",
        ),
        "nameless": (lambda rows: type(rows) is int and rows >= 0, "a number of rows"),
        "ledger": (_is_ledger, "a list of distinct uploads"),
    }
    for name in ("labels", *_header_fields(kind)):
        is_sound, wanted = demands[name]
        if name not in header or not is_sound(header[name]):
            return f"its {name} must be {wanted}"
    return None


def _all(values: Any, kind: type) -> bool:
    return type(values) is list and all(type(value) is kind for value in values)


def _is_name(value: Any) -> bool:
    return value is None or type(value) is str


def _is_recipe(values: Any, width: int, columns: Any) -> bool:
    try:
        recipe = Recipe.checked(**values)
    except (FclkitError, TypeError, OverflowError):
        return False
    return recipe.width(recipe.given_width(width)) == width and not (recipe.blocks and columns)


def _are_labels(labels: Any) -> bool:
    return (
        _all(labels, bool)
        or (_all(labels, int) and all(-(2**63) <= label < 2**63 for label in labels))
        or (_all(labels, float) and all(label.is_integer() for label in labels))
        or (_all(labels, str) and all(len(label) <= rules.MAX_LABEL for label in labels))
    ) and np.unique(labels).tolist() == labels


def _is_ledger(entries: Any) -> bool:
    return (
        _all(entries, dict)
        and all(
            entry.keys() == {one.name for one in fields(Entry)}
            and (type(entry["id"]), type(entry["rows"])) == (str, int)
            and _is_name(entry["site"])
            and _is_name(entry["batch"])
            for entry in entries
        )
        and len({entry["id"] for entry in entries}) == len(entries)
    )
