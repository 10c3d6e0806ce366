"""Uploads and models on disk, in the one format that docs/sites.md describes."""

import json
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
import safetensors.numpy
import torch
from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open

from fclkit._utils import limits
from fclkit._utils.digests import digest
from fclkit._utils.files import StrPath, atomic, locked
from fclkit.afcl.sums import Statistics
from fclkit.closed_form import integers
from fclkit.closed_form.recipe import Compact, Private
from fclkit.closed_form.triangles import packed_size
from fclkit.errors import FclkitError
from fclkit.sites import migration
from fclkit.sites.model import Contents, Label, Masked, Metadata, Model, Upload, Variance
from fclkit.sites.soundness import flaw

FORMAT = 3
KINDS = (Upload.kind, Masked.kind, Model.kind)
REMAINDER = "remainder."  # before the names of a model's further tensors
MAX_HEADER = 40_000_000  # bytes; escaping can double it, and safetensors opens 100 MB

Kind = TypeVar("Kind", bound=Contents)
Arrays = dict[str, np.ndarray]


class Header(Metadata):
    """What the metadata holds beside the fields of an `Upload` or a `Model`."""

    crc32: int
    labels: (
        list[bool]
        | list[Annotated[int, Field(ge=-(2**63), lt=2**63)]]
        | list[Annotated[float, Field(multiple_of=1, gt=-(2**63), lt=2**63)]]
        | list[Label]
    )
    noise: Variance = None


def write(path: StrPath, contents: Contents) -> None:
    header: dict[str, Any] = {"format": FORMAT, "kind": contents.kind}
    if isinstance(contents, Masked):
        arrays, shape = {"words": contents.words}, (len(contents.labels), contents.width)
    else:
        total = contents.statistics
        arrays, shape = _arrays(contents, total), (len(total.labels), total.width)
        header |= {"labels": total.labels.tolist(), "noise": total.noise}
    if remainder := getattr(contents, "ledger", None) and getattr(contents, "remainder", None):
        further = _arrays(contents, remainder).items()
        arrays |= {REMAINDER + name: array for name, array in further if name != "counts"}
    header["crc32"] = _checksum(arrays)
    text = json.dumps(header | contents.model_dump(mode="json"))
    try:  # never write what `read` would refuse
        if len(text) > MAX_HEADER:
            raise ValueError(f"its names and ledger pass the limit of {MAX_HEADER:,} bytes")
        _parsed(text, type(contents), *shape)
    except ValueError as problem:
        raise FclkitError(f"{path} was not written: {problem}.") from None
    with atomic(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, {"fclkit": text}))
        if Path(path).is_file():
            shutil.copymode(path, scratch)  # a private file stays private


def replace_model(path: StrPath, model: Model, stamp: str | None) -> str:
    """Write a model unless that would lose rows, and give the file's new stamp.

    `stamp` is the one that the file had when the caller last read or wrote it, if it ever did.
    """
    with locked(path):
        there = peek(path)
        if there and stamp not in (None, there["stamp"]):
            raise FclkitError(
                f"{path} has changed since it was loaded, and saving would lose that. Load it "
                "again and repeat partial_fit, or save elsewhere."
            )
        if there and there["kind"] != Model.kind:
            raise FclkitError(f"{path} is a site's upload, so it stays. Save elsewhere.")
        if there and not stamp:
            held = {(entry.id, entry.site) for entry in model.ledger}
            if any((entry.id, entry.site) not in held for entry in read(path, Model).ledger):
                raise FclkitError(
                    f"{path} holds uploads that this model lacks, and saving would lose them. "
                    "Load it and use partial_fit, since fit forgets them, or save elsewhere."
                )
        write(path, model)
        return peek(path)["stamp"]


def read(path: StrPath, kind: type[Kind]) -> Kind:
    """The file's contents on the CPU. Tensors are loaded only once the header is known good."""
    with _opened(path) as (file, fields):
        _require_known_format(path, fields)
        if fields["kind"] != kind.kind:
            raise FclkitError(
                f"{path} is an fclkit {fields['kind']}, not an fclkit {kind.kind}. "
                "`fclkit client` makes uploads, and `fclkit server` makes a model of them."
            )
        parts = {name: file.get_slice(name) for name in file.offset_keys()}
        found = {name: (part.get_dtype(), part.get_shape()) for name, part in parts.items()}
        try:
            shape = found.get("sums", ("", []))[1]
            if len(shape) != 2 or not shape[1]:
                raise ValueError("the shapes of its tensors do not fit together")
            limits.check_size(*reversed(shape))
            header, contents = _parsed(json.dumps(migration.header(fields)), kind, *shape)
            contents.recipe.check_size(*reversed(shape))
            arrays = {name: file.get_tensor(name) for name in _names(contents, found)}
        except FclkitError as error:
            raise FclkitError(f"{path}: {error}") from None
        except ValueError as problem:
            raise damaged(path, str(problem)) from None
    total, step = _statistics(arrays, header.labels), _step(contents)
    total = integers.unpacked(total, step) if step else total
    contents = contents.but(statistics=replace(total, noise=header.noise))
    if REMAINDER + "gram" in arrays:
        contents = contents.but(remainder=_statistics(arrays, header.labels, REMAINDER))
    has_lost_precision = False
    if isinstance(contents, Model):
        try:
            contents = migration.model(contents, fields)  # type: ignore[assignment]
        except FclkitError as problem:
            raise damaged(path, str(problem).rstrip(".")) from None
        has_lost_precision = contents.has_lost_precision
    if why := flaw(contents.statistics, contents.recipe, has_lost_precision):
        raise damaged(path, f"no data could give its statistics, since {why}")
    if header.crc32 != _checksum(arrays):
        raise damaged(path, "its numbers do not match their checksum")
    return contents


def read_masked(path: StrPath, with_words: bool = True) -> Masked:
    with _opened(path) as (file, fields):
        _require_known_format(path, fields)
        try:
            shape = len(fields["labels"]), fields["width"]
            header, part = _parsed(json.dumps(fields), Masked, *shape)
            if part.site not in part.round.sites or file.get_slice("words").get_dtype() != "U64":
                raise ValueError
        except (KeyError, TypeError, ValueError, SafetensorError, FclkitError):
            raise damaged(path, "its header is not that of a masked upload") from None
        if not with_words:
            return part
        words = file.get_tensor("words")
    if header.crc32 != _checksum({"words": words}):
        raise damaged(path, "its numbers do not match their checksum")
    return part.but(words=words)


def peek(path: StrPath) -> dict[str, Any]:
    """The metadata, unchecked, with a `stamp` that any change moves. Empty for a foreign file."""
    try:
        with _opened(path) as (_, fields):
            return fields | {"stamp": digest(fields)}
    except FclkitError:
        return {}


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
        raise damaged(path, "it is cut short, or is no safetensors file") from None
    with file:
        try:
            fields = json.loads((file.metadata() or {})["fclkit"])
            fields["format"], fields["kind"]
        except (KeyError, TypeError, ValueError, RecursionError):
            raise damaged(path, "it has no fclkit header") from None
        yield file, fields


def _require_known_format(path: StrPath, fields: dict[str, Any]) -> None:
    version = fields["format"]
    if type(version) is int and version > FORMAT:
        raise FclkitError(
            f"{path} has format {version}, and this fclkit reads up to format {FORMAT}. "
            "Upgrade fclkit to open it."
        )
    if version not in range(1, FORMAT + 1) or fields["kind"] not in KINDS:
        raise damaged(path, "its format or kind is unknown")


def damaged(path: StrPath, problem: str) -> FclkitError:
    return FclkitError(
        f"{path} is not a sound fclkit upload or model: {problem}. "
        "Check that it is the right file, then copy it or make it again."
    )


def _parsed(text: str, kind: type[Kind], classes: int, width: int) -> tuple[Header, Kind]:
    """The metadata, without statistics yet, or a ValueError that says what is wrong with it."""
    try:
        header, contents = Header.model_validate_json(text), kind.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[-1]  # of a union, the last member is the commonest
        field = (fault["loc"] or ["header"])[0]
        raise ValueError(f"its {field} field is wrong ({fault['msg']})") from None
    if len(header.labels) != classes or np.unique(header.labels).tolist() != header.labels:
        raise ValueError("its labels must be one for each class, sorted and distinct")
    if (names := contents.columns) is not None and not len(set(names)) == len(names) == width:
        raise ValueError("its columns must be a different name for each feature")
    ledger = getattr(contents, "ledger", [])
    is_noisy = isinstance(contents.recipe, Private) and bool(ledger or kind is not Model)
    if not is_noisy == bool(header.noise) == bool(contents.privacy):
        raise ValueError("it must state its noise and its privacy if it is of afcl-private alone")
    if len({(entry.id, entry.site) for entry in ledger}) < len(ledger):
        raise ValueError("its ledger must be a list of distinct uploads")
    try:
        recipe = contents.recipe
        by_place = recipe.blocks or isinstance(recipe, Compact)
        if recipe.width(recipe.given_width(width)) != width or (by_place and names):
            raise ValueError
    except ValueError:
        raise ValueError("its recipe must be a known method, with blocks that fit it") from None
    return header, contents


def _step(contents: Contents) -> float | None:
    """Set if the file holds integers. Only uploads do, since only they have to travel."""
    return contents.recipe.step if isinstance(contents, Upload) else None


def _names(contents: Contents, found: dict[str, tuple[str, list[int]]]) -> list[str]:
    """The tensors' names in order, once their types and shapes are known to be the recipe's."""
    classes, width = found["sums"][1]
    shapes = {"gram": [width, width], "sums": [classes, width], "counts": [classes]}
    if size := contents.recipe.class_size(width):
        shapes["squares"] = [classes, size]
    dtype = "F64"
    if _step(contents):
        shapes["gram"], dtype = [packed_size(width)], "I64" if found["sums"][0] == "I64" else "I32"
    if isinstance(contents, Model) and REMAINDER + "gram" in found:
        shapes |= {REMAINDER + name: shape for name, shape in shapes.items() if name != "counts"}
    if found != {name: ("I64" if name == "counts" else dtype, shapes[name]) for name in shapes}:
        words = "integers" if _step(contents) else "float64"
        raise ValueError(
            f"its tensors are not those of {contents.recipe.name}, in {words} and with counts "
            "in int64, or their shapes do not fit together"
        )
    return list(shapes)


def _arrays(contents: Contents, statistics: Statistics) -> Arrays:
    total = statistics.each(lambda tensor: tensor.cpu().contiguous())
    if step := _step(contents):
        total = integers.packed(total, step)
    arrays = {name: getattr(total, name).numpy() for name in ("gram", "sums", "counts")}
    if size := contents.recipe.class_size(total.width):
        squares = [own.numpy() for own in total.squares.values()]
        arrays["squares"] = np.array(squares, dtype=arrays["sums"].dtype).reshape(-1, size)
    return arrays


def _statistics(arrays: Arrays, labels: list, prefix: str = "") -> Statistics:
    gram, sums = (torch.from_numpy(arrays[prefix + name]) for name in ("gram", "sums"))
    squares = dict(
        zip(labels, map(torch.from_numpy, arrays.get(prefix + "squares", ())), strict=False)
    )
    return Statistics(gram, sums, torch.from_numpy(arrays["counts"]), np.array(labels), squares)


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for array in arrays.values():
        checksum = zlib.crc32(array.ravel().data, checksum)
    return checksum
