import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

import fclkit

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
CONDA_NAMES = {
    "huggingface-hub": "huggingface_hub",
    "matplotlib": "matplotlib-base",
    "nbconvert": "nbconvert-core",
    "seaborn": "seaborn-base",
    "torch": "pytorch",
}


def read_yaml(name):
    return yaml.safe_load((ROOT / name).read_text(encoding="utf-8"))


def test_conda_installs_what_make_does():
    makefile = (ROOT / "Makefile").read_text(encoding="utf-8")
    extras = re.search(r"'\.\[(.*)\]'", makefile)[1].split(",")
    wanted = [f"python{PROJECT['requires-python']}", "pip", *PROJECT["dependencies"]]
    wanted += [each for extra in extras for each in PROJECT["optional-dependencies"][extra]]
    renamed = [re.sub(r"^[\w-]+", lambda m: CONDA_NAMES.get(m[0], m[0]), each) for each in wanted]
    *conda, pip = read_yaml("environment.yml")["dependencies"]
    strictest = {re.match(r"[\w-]+", each)[0]: each for each in renamed}  # an extra's comes last
    assert sorted(conda + pip["pip"]) == sorted([*strictest.values(), "--editable ."])


def test_there_is_one_version():
    assert PROJECT["version"] == fclkit.__version__ == read_yaml("CITATION.cff")["version"]


@pytest.mark.skipif(os.name != "posix" or not shutil.which("make"), reason="needs make and sh")
def test_an_old_python_gets_one_line(tmp_path):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    command = ["make", "--no-print-directory", "reports", "PYTHON=echo False #"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (line,) = (done.stdout + done.stderr).splitlines()
    assert done.returncode != 0
    assert "needs Python 3.11 or later" in line
    assert not (tmp_path / ".venv").exists()
