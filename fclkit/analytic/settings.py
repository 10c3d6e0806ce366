"""The closed-form methods and their settings, without torch."""

from fclkit.rules import GAMMA, Builtin, Setting

_HOME = "fclkit.analytic.methods"
_PAPER = {"gamma": Setting(1.0, GAMMA, "paper")}

METHODS = {
    "afcl": Builtin("AFCL", f"{_HOME}:Summed", _PAPER),
    "afcl-recursive": Builtin("AFCL (as printed)", f"{_HOME}:Recursive", _PAPER),
    "joint": Builtin("Joint ridge", f"{_HOME}:Joint", _PAPER),
    "lda": Builtin("LDA", f"{_HOME}:LDA", {"gamma": Setting(1.0, GAMMA)}),
    "ncm": Builtin("Nearest class mean", f"{_HOME}:NearestMean", {}),
}
