from pathlib import Path

from fclkit.reporting.refresh import refresh


def test_refreshing_is_repeatable_and_keeps_no_stderr(write_notebook):
    cell = "import sys, time\nprint(time.time(), file=sys.stderr)\nprint(6 * x)"
    path = Path(write_notebook("a.ipynb", "x = 7\noutput_dir = None", cell))
    assert refresh(path)
    first = path.read_bytes()
    assert b'"42\\n"' in first
    assert b"injected" not in first
    assert refresh(path)
    assert path.read_bytes() == first


def test_a_failing_notebook_is_left_unchanged(write_notebook):
    path = Path(write_notebook("a.ipynb", "x = 0", "1 / x"))
    before = path.read_bytes()
    assert not refresh(path)
    assert path.read_bytes() == before
