"""Files of earlier formats, brought up to the present one as they are read.

fclkit 0.1 wrote format 1, and fclkit 0.2 wrote format 2. Their tensors are those of format 3.
"""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fclkit._utils.checks import check
from fclkit.sites.model import Model

RENAMED = {"taught": "python_signatures", "nameless": "unnamed_rows", "bits": "accurate_bits"}
Peaks = list[Annotated[int, Field(ge=-1100, le=1100)]]


def header(fields: dict[str, Any]) -> dict[str, Any]:
    """The metadata of any format, as the present format has it."""
    if fields["format"] == 1:  # its images were not antialiased
        fields = fields | {"preprocessing": "stretch"}
    if fields["format"] <= 2:
        fields = {RENAMED.get(name, name): value for name, value in fields.items()}
        # Without blocks, afcl-compact had no sketch, and so was afcl-plus-light.
        match fields.get("recipe"):
            case {"method": "afcl-compact", **rest} if not rest.get("blocks"):
                fields["recipe"] = {"method": "afcl-plus-light", **rest}
    return fields


def model(read: Model, fields: dict[str, Any]) -> Model:
    """Format 1 kept no remainder, so this works out how accurate its sums still are."""
    if fields["format"] > 1 or read.recipe.grid:
        return read
    # `peaks` has the power of two above each feature's largest sum of squares so far.
    if not (peaks := check("peaks", fields.get("peaks"), Peaks | None)):
        return read.but(accurate_bits=53.0 if read.ledger else None)
    pairs = zip(peaks, read.statistics.diagonal.tolist(), strict=False)
    lost = max((peak - np.log2(now) for peak, now in pairs if now > 0), default=1)
    return read.but(accurate_bits=53.0 - float(np.clip(lost, 1, 26)))
