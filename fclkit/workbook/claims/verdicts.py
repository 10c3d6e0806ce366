"""Claims, and the rule by which each gets its verdict."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fclkit.reporting import roster

HOLDS, CONDITION, FAILS = "holds", "holds with a condition", "does not hold"
NOT_REPRODUCED = "not reproduced"
UNTESTABLE, NOT_RUN = "not testable from the supplement", "not run"
Test = Callable[[Any], Any]


class Claim(NamedTuple):
    where: str
    says: str
    evidence: str
    figure: str
    differs: str  # how our set-up does
    verdict: str
    condition: str = ""
    lacking: str = ""  # how many of its measurements there are, if not all


class Verdicts(dict[str, Claim]):
    def claim(
        self,
        key: str,
        where: str,
        says: str,
        evidence: str,
        figure: str,
        values: Any,
        passes: Test,
        inferred: str = "",
        condition: str = "",
        note: str = "",
        by: str = "",
    ) -> None:
        """`values` are the measurements, with NaN for each run that is missing.

        `inferred` says where we leave the paper's protocol, and `note` what cannot matter.
        `by` says in a sentence how far off a claim is, should it not be reproduced.
        """
        every = np.asarray(values, float).ravel()
        measured = every[~np.isnan(every)]
        lacking = f"{len(measured)} of {len(every)}" if 0 < len(measured) < len(every) else ""
        if not len(measured):
            verdict, remark, figure = NOT_RUN, "", "–"
        elif not passes(measured).all():
            verdict = NOT_REPRODUCED if inferred else FAILS
            remark = f"{by} {_exceptions(values, passes)}".strip() if inferred else ""
        elif inferred or condition:
            verdict, remark = (
                CONDITION,
                condition or "It holds in our set-up, parts of which we inferred.",
            )
        else:
            verdict, remark = HOLDS, ""
        self.enter(key, where, says, evidence, figure, inferred or note, verdict, remark, lacking)

    def enter(self, key: str, *fields: str) -> None:
        self[key] = Claim(*fields)


def _exceptions(values: Any, passes: Test) -> str:
    """Where a test of several methods fails for only some, the reader is told which."""
    table = pd.DataFrame(values, dtype=float).dropna(axis=1, how="all")
    failing = table.columns[(table.notna() & ~passes(table)).any()]
    if len(failing) == len(table.columns):
        return ""
    names = [roster.METHODS[name].label for name in failing]
    if set(roster.BASELINES) <= set(failing):
        others = [roster.METHODS[name].label for name in failing if name not in roster.BASELINES]
        names = ["all five tuned baselines", *others]
    return f"The claim fails for {', '.join([*names[:-2], ' and '.join(names[-2:])])}."


def below(bound: float) -> Test:
    return lambda values: values < bound


def above(bound: float) -> Test:
    return lambda values: values > bound


def span(values: Any, form: str = ".2f") -> str:
    """The least and the greatest value, or one if they print alike."""
    values = pd.Series(np.ravel(values), dtype=float)
    return " to ".join(dict.fromkeys(f"{v:{form}}" for v in (values.min(), values.max())))
