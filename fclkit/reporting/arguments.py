"""The `name=value` words of a command line, as values."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import yaml

from fclkit.errors import FclkitError

CONSTANTS = {"none": None, "null": None, "true": True, "false": False}


def sort(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The words without an `=`, and the text that the others give to each name."""
    plain, texts = [], {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not equals or (argument.endswith(".ipynb") and os.path.isfile(argument)):  # noqa: PTH113
            plain.append(argument)
        elif name in texts:
            raise FclkitError(f"{name} is given twice. To sweep, write {name}=a,b.")
        else:
            texts[name] = text
    return plain, texts


def as_text(word: str) -> str | None:
    return None if CONSTANTS.get(word.lower(), word) is None else word


def as_value(word: str) -> Any:
    """A number or a constant if Python would write one so. 007 stays text."""
    for number in () if re.match(r"0\d", word) else (int, float):
        with suppress(ValueError):
            return number(word)
    return CONSTANTS.get(word.lower(), word)


def values(name: str, text: str, read: Callable[[str], Any] = as_value) -> list[Any]:
    """The values between the commas of `text`. `read` gets each word that is not in quotes.

    YAML reads the brackets and quotes. It is not asked what a word means, since it takes 1e-3 for
    text, `no` for False and 007 for an octal number.
    """
    mend = f"Write {name}=a,b to sweep and '{name}=[a,b]' for one list, and put odd text in quotes."

    def word(bare: str) -> Any:
        if not bare:
            raise FclkitError(f"{name}={text} has an empty value. {mend}")
        return read(bare)

    class Loader(yaml.BaseLoader):
        def construct_scalar(self, node: Any) -> Any:
            return node.value if node.style else word(node.value)

    if not re.search(r"""(^|,)\s*[\[{'"]""", text):
        return [word(each.strip()) for each in text.split(",")]
    # Between double quotes, YAML would read the backslashes of a Windows path as escapes.
    flow = "[" + re.sub(r'"[^"]*"', lambda quoted: quoted[0].replace("\\", "\\\\"), text) + "]"
    with suppress(yaml.YAMLError, RecursionError):
        # It would also drop a word's leading & or ! in silence.
        if not any(isinstance(each, yaml.AnchorToken | yaml.TagToken) for each in yaml.scan(flow)):
            return yaml.load(flow, Loader)
    raise FclkitError(f"{name}={text} has an unmatched bracket or quote, or odd text. {mend}")
