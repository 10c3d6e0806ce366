"""What a value may be, as types that pydantic checks, and one message for a value that is not."""

import re
from functools import cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from fclkit._utils.limits import MAX_CLIENTS, MAX_TASKS
from fclkit.errors import FclkitError, unknown


def _no_flag(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        raise ValueError("Input should be a number")
    return value


# Not strict, since YAML, and so papermill's -y, reads 1e-3 as text. True and inf stay out.
_NUMBER = BeforeValidator(_no_flag)
Whole = Annotated[int, Field(ge=0), _NUMBER]
Count = Annotated[int, Field(ge=1), _NUMBER]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), _NUMBER]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), _NUMBER]
Share = Annotated[NonNegative, Field(le=1)]
Participation = Annotated[Positive, Field(le=1)]
Seed = Annotated[Whole, Field(lt=2**32)]
Tasks = Annotated[Count, Field(le=MAX_TASKS)]
Clients = Annotated[Count, Field(le=MAX_CLIENTS)]
Gamma = NonNegative | Literal["auto"]

_adapter = cache(TypeAdapter)


def check(name: str, value: Any, kind: Any) -> Any:
    """`value` as a plain one of the type `kind`, or an error that names `name`."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise _refusal(name, error) from None


class Checked(BaseModel):
    """Values that belong together, and that are checked together."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def checked(cls, **given: Any) -> Self:
        for name in given.keys() - cls.model_fields.keys():
            raise unknown("keyword", name, cls.model_fields)
        try:
            return cls(**given)
        except ValidationError as error:
            raise _refusal(str(error.errors()[0]["loc"][0]), error) from None


def _refusal(name: str, error: ValidationError) -> FclkitError:
    # A union has a fault for each of its members. The deepest came nearest.
    fault = max(error.errors(), key=lambda fault: len(fault["loc"]))
    value, last = fault["input"], fault["loc"][-1:]
    alike = [each for each in error.errors() if each["input"] is value]
    if isinstance(cause := fault.get("ctx", {}).get("error"), FclkitError):
        return cause
    if fault["type"] == "extra_forbidden":
        return FclkitError(f"{name} has no key {last[0]!r}. Check its spelling.")
    if len(alike) == 1 and fault["type"] == "literal_error":
        return unknown(name, value, fault["ctx"]["expected"].split("'")[1::2])
    wanted = (re.sub(r"^.* should |(, unable|, got| or instance).*", "", f["msg"]) for f in alike)
    return FclkitError(f"{name} must {', or '.join(dict.fromkeys(wanted))}, not {value!r}.")
