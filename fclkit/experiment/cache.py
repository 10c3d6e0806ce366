"""The result cache: a trial is trained once, and an interrupted one resumes."""

from pathlib import Path

import torch

from fclkit._utils import trees
from fclkit._utils.digests import digest
from fclkit._utils.files import cache_root, locked
from fclkit.experiment.loop import Log, train
from fclkit.experiment.trial import Trial
from fclkit.method import implements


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
    # Another torch, or another kind of device, rounds differently and takes another time.
    key = digest([vars(trial.identity), torch.__version__, trial.device.type])
    name = trial.name if trial.builtin else "yours"  # a user's name may be any text
    return cache_root() / "results" / f"{name}-{key[:32]}.safetensors"
