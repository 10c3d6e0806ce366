"""When plain accuracy misleads, because some classes are much rarer than others."""

from collections.abc import Mapping
from typing import Any

UNEVEN = 3  # the ratio of the largest class to the smallest


def is_uneven(result: Mapping[str, Any]) -> bool:
    """Of the test rows behind one method's result. False if it is too old to tell."""
    sizes = [size for size in result.get("class_rows", []) if size]
    return bool(sizes) and max(sizes) > UNEVEN * min(sizes)
