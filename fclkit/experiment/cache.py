"""The result cache: a trial is trained once, and an interrupted one resumes."""

import hashlib
import json
from pathlib import Path

import torch

from fclkit._utils import trees
from fclkit._utils.digests import digest
from fclkit._utils.files import cache_root, locked
from fclkit.data import images
from fclkit.errors import FclkitError
from fclkit.experiment.loop import Log, train
from fclkit.experiment.trial import Trial
from fclkit.method import implements, trait


def is_cacheable(trial: Trial) -> bool:
    """Whether the method has a version, and was made from values that a key can hold whole."""
    try:
        json.dumps(trial.made_from, sort_keys=True)
    except (TypeError, ValueError):
        return False
    return trial.origin["version"] is not None


def train_once(trial: Trial) -> tuple[Log, bool]:
    """The cached log, or a new one, and whether it is new. A twin run waits here."""
    path = _path(trial)
    checkpoint = path.with_suffix(".checkpoint")
    resumable = implements(trial.method, "state") and implements(trial.method, "restore")
    with locked(path), locked(checkpoint):
        stored = trees.load(path)
        log = Log(**stored) if stored else train(trial, checkpoint if resumable else None)
        if not stored:
            trees.save(path, vars(log))
        checkpoint.unlink(missing_ok=True)
    return log, not stored


def _path(trial: Trial) -> Path:
    scenario, data = trial.scenario, trial.scenario.data
    key = [
        torch.__version__,
        trial.origin,
        trial.label,
        trial.made_from,
        [_file_digest(Path(file).expanduser()) for file in trait(trial.method, "reads")],
        data.fingerprint,
        data.columns,  # a table is scaled, where the same numbers as an array are not
        scenario.fingerprint,
        scenario.evaluation.name,
        vars(trial.plan) | {"device": trial.plan.device.type},
    ]
    if trait(trial.method, "takes") == "images":
        key += [images.digest(item).hex() for item in (*data.train_images, *data.test_images)]  # type: ignore[misc]
    name = trial.name if trial.builtin else "yours"  # a user's name may be any text
    return cache_root() / "results" / f"{name}-{digest(key)[:32]}.safetensors"


def _file_digest(path: Path) -> str:
    if not path.is_file():
        raise FclkitError(f"`reads` names {path}, which is not a file. List the files one by one.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
