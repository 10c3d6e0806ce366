"""The closed-form methods and their settings, without torch."""

from fclkit._utils.rules import GAMMA, GRID, Builtin, Setting

_HOME = "fclkit.analytic.methods"
_PAPER = {"gamma": Setting(1.0, GAMMA, "paper")}
_GRID = {"grid": Setting(None, GRID)}

METHODS = {
    "afcl": Builtin("AFCL", f"{_HOME}:Summed", _PAPER | _GRID),
    "afcl-plus": Builtin("AFCL+", f"{_HOME}:Plus", _GRID),
    "afcl-plus-light": Builtin("AFCL+ light", f"{_HOME}:Light", _GRID),
    "afcl-recursive": Builtin("AFCL (as printed)", f"{_HOME}:Recursive", _PAPER),
    "joint": Builtin("Joint ridge", f"{_HOME}:Joint", _PAPER),
    "lda": Builtin("LDA", f"{_HOME}:LDA", {"gamma": Setting(1.0, GAMMA)}),
    "ncm": Builtin("Nearest class mean", f"{_HOME}:NearestMean", {}),
}
