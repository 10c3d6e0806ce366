import re

import matplotlib
import pytest

from fclkit import plots
from fclkit.reporting import averaging, collect, figures


def test_column_wide_and_the_same_bytes_whatever_the_style_or_date(stored, tmp_path, monkeypatch):
    stored("a", kind="fedae", method=r"_my $\undefined$ 中")
    (comparison,) = averaging.compare(collect.scan(tmp_path)[0][0].entries)
    figure = figures.figures(comparison)[0][-1]
    first = figures.draw(figure, "stamp")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    with matplotlib.rc_context({"savefig.bbox": "tight", "axes.linewidth": 9}):
        assert figures.draw(figure, "stamp") == first
        assert matplotlib.rcParams["axes.linewidth"] == 9
    width = re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", first[".pdf"])[1]
    assert float(width) == pytest.approx(3.3 * 72)
    assert b"/Type3" not in first[".pdf"]


def test_lines_differ_without_colour_and_methods_keep_their_look():
    methods = ["fedprox"] * (figures.MOST_LINES - 1) + ["afcl"]
    looks = figures.distinct([plots.look(method) for method in methods])
    assert len({look["marker"] for look in looks}) == len(methods)
    assert (looks[0], looks[-1]) == (plots.look("fedprox"), plots.look("afcl"))
