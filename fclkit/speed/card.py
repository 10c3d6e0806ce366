"""`python -m fclkit.speed.card`: the CUDA tests and the benchmark, without Jupyter or a network."""

import subprocess
import sys
import time
import traceback
from pathlib import Path

import typer

from fclkit._utils.progress import note
from fclkit.errors import FclkitError
from fclkit.speed import report
from fclkit.speed.suite import Suite, like_cifar

ROOT = Path(__file__).parents[2]


def cuda_tests() -> subprocess.CompletedProcess[str]:
    # Other files import Jupyter's libraries, and our usual options need nbval.
    tests = sorted(ROOT.glob("tests/**/test_*.py"))
    files = [str(file) for file in tests if b"pytest.mark.cuda" in file.read_bytes()]
    if not files:
        raise FclkitError(f"There are no tests in {ROOT}. Run this in a clone of the repository.")
    options = ["-o", "addopts=", "--import-mode=importlib", "-m", "cuda", "-v", "-ra", "--tb=short"]
    command = [sys.executable, "-m", "pytest", *options, *files]
    return subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def check(suite: Suite, out: Path) -> bool:
    """Whether all went well. Each part is written as it ends, and a failure stops no other."""
    start = time.perf_counter()
    with out.open("w", encoding="utf-8", buffering=1) as file:
        file.write(report.heading(suite))
        note("The CUDA tests")
        tests = cuda_tests()
        file.write(f"\n## The CUDA tests\n\n```\n{tests.stdout}```\n")
        is_good = tests.returncode == 0
        for title, measure in report.tables(suite, commands=False):
            note(title)
            try:
                file.write(report.section(title, measure()))
            except Exception:
                file.write(f"\n## {title}\n\n```\n{traceback.format_exc()}```\n")
                is_good = False
        verdict = "Nothing failed" if is_good else "Something FAILED"
        file.write(f"\n{verdict}, in {time.perf_counter() - start:.0f} seconds.\n")
    note(f"{verdict}. The results are in {out}.")
    return is_good


def main(out: Path = Path("card.md"), budget: str = "full", device: str = "cuda") -> None:
    """Run the CUDA tests and the benchmark, and write their results to one file."""
    try:
        sys.exit(not check(Suite(like_cifar(), budget, device), out))
    except (FclkitError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(1)


if __name__ == "__main__":
    typer.run(main)
