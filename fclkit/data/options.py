"""How data is to be read: what `load`, the notebooks and the site commands all take."""

import csv
import os
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fclkit._utils.checks import Checked, Count, Positive


def _text(value: Any) -> Any:
    # `papermill -p label 7` passes a number.
    return str(value) if type(value) is int or isinstance(value, os.PathLike) else value


def _names(value: Any) -> Any:
    if isinstance(value, str):  # "sex,ward", as a flag has them
        return next(csv.reader([value], skipinitialspace=True))
    return () if value is None else [value] if type(value) is int else value


Name = Annotated[str, Field(min_length=1), BeforeValidator(_text)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_names)]
Side = Annotated[Count, Field(le=4096)]


class Transform(Checked):
    """A preprocessing of the user's own. What is left out is the model's."""

    size: Side | None = None  # with `crop` the shorter side, and otherwise both
    crop: Side | None = None
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    mean: float | tuple[float, float, float] | None = None
    std: Positive | tuple[Positive, Positive, Positive] | None = None


Preprocessing = Literal["antialiased", "stretch", "checkpoint"] | Transform


class Options(Checked):
    """`fclkit.load` says what each of these means."""

    # Images and text
    backbone: Name = "auto"
    preprocessing: Preprocessing = "antialiased"
    size: Side | None = None
    precision: Literal["float32", "bfloat16"] = "float32"
    bits: Annotated[Count, Field(ge=8, le=16)] | None = None
    device: Annotated[str, BeforeValidator(str)] = "auto"
    # Tables
    header: bool = True
    label: Name | None = None
    text: Name | None = None
    image: Name | None = None
    part: Name | None = None
    domain: Name | None = None
    client: Name | None = None
    task: Name | None = None
    group: Name | None = None
    ignore: Names = ()
    keep: Names = ()
    categories: Names = ()
    missing: Literal["refuse", "indicate"] = "refuse"
    encoding: Name | None = None

    def given(self, *names: str) -> str:
        """Those of these options that do not have their defaults, for a message."""
        return " and ".join(self.model_dump(include=set(names), exclude_defaults=True))
