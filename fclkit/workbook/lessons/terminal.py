"""Our commands inside a notebook, which saves starting Python for each."""

from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from typer.testing import CliRunner

from fclkit import cli
from fclkit.errors import FclkitError


class Terminal:
    """It works in a temporary `folder`, where the sites also keep their records."""

    def __init__(self) -> None:
        self._scratch = TemporaryDirectory()
        self.folder = Path(self._scratch.name)

    def output(self, line: str, may_fail: bool = False) -> str:
        """What the command prints. With `may_fail`, that can be a refusal."""
        with chdir(self.folder):
            result = CliRunner().invoke(cli.app, line.split()[1:], env={"FCLKIT_STATE": "state"})
        if isinstance(result.exception, FclkitError) and may_fail:
            return f"Error: {result.exception}\n"
        if result.exception:
            raise result.exception
        return result.output

    def __call__(self, line: str, may_fail: bool = False) -> None:
        print("$", line)
        print(self.output(line, may_fail))
