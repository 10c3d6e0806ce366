from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fclkit import FclkitError
from fclkit.cli import app


class Commands:
    """The command line, in this process and in an empty folder."""

    def __call__(self, line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False)

    def ok(self, line):
        result = self(line)
        assert result.exit_code == 0, result.output
        return result

    def refused(self, line, words):
        """It ends in one message, prints no data and changes no file."""
        before = self._files()
        result = CliRunner().invoke(app, line.split())
        with pytest.raises(FclkitError, match=words):
            raise result.exception or AssertionError("it was accepted")
        assert not result.stdout
        assert self._files() == before

    def upload(self, name, table, options=""):
        table.to_csv(f"{name}.csv", index=False)
        return self.ok(f"client {name}.csv --out {name}.up {options}")

    def _files(self):
        return {p: p.read_bytes() for p in Path().iterdir() if p.is_file() and p.suffix != ".lock"}


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Commands()


@pytest.fixture
def table():
    def make(labels, seed=0, each=8, columns="cab"):
        y = np.repeat(np.array(labels, dtype=object), each)
        x = np.random.default_rng(seed).normal(size=(len(y), len(columns)))
        return pd.DataFrame(x, columns=list(columns)).assign(label=y)

    return make
