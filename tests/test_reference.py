from pathlib import Path

import fclkit
from fclkit import reference

PAGE = Path(__file__).parents[1] / "docs" / "api.md"


def test_the_committed_page_is_that_of_todays_docstrings():
    text = PAGE.read_text(encoding="utf-8")
    assert text == reference.page(), "Run `make refresh`."
    assert [name for name in fclkit.__all__ if f"## `fclkit.{name}`" not in text] == []
