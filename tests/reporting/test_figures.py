import re

import matplotlib
import pytest
from matplotlib.figure import Figure

from fclkit import plots
from fclkit.reporting import averaging, collect, figures


def charts(root):
    (comparison,) = averaging.comparisons(collect.scan(root).frame)
    return figures.charts(comparison, "a")[0]


def test_column_wide_and_the_same_bytes_whatever_the_style_or_date(stored, tmp_path, monkeypatch):
    stored("a", kind="fedae", method=r"_my $\undefined$ 中")
    chart = charts(tmp_path)["a_table7"]
    first = figures.draw(chart, "stamp")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    with matplotlib.rc_context({"savefig.bbox": "tight", "axes.linewidth": 9}):
        assert figures.draw(chart, "stamp") == first
        assert matplotlib.rcParams["axes.linewidth"] == 9
    width = re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", first[".pdf"])[1]
    assert float(width) == pytest.approx(3.3 * 72)
    assert b"/Type3" not in first[".pdf"]


def test_lines_show_their_own_means_and_differ_without_colour(stored, tmp_path, monkeypatch):
    for mu in range(18):
        stored(f"{mu}", mu, own={"settings": {"mu": mu}, "setting_sources": {"mu": "yours"}})
    stored("afcl", 70, method="afcl")
    pages = []
    monkeypatch.setattr(Figure, "savefig", lambda page, *_, **options: pages.append(page))
    figures.draw(charts(tmp_path)["a_average_accuracy"], "stamp")
    lines, labels = pages[0].axes[0].lines, pages[0].legends[0].texts
    ends = {
        text.get_text(): line.get_xydata()[-1, 1] for text, line in zip(labels, lines, strict=True)
    }
    assert ends == {"afcl": 71} | {f"FedProx (features), mu={mu}": mu + 1 for mu in range(18)}
    assert len({line.get_marker() for line in lines}) == 19
    assert lines[0].get_marker() == plots.look("afcl")["marker"]
