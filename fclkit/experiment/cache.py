"""The result cache: a trial is trained once, and an interrupted one resumes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fclkit._utils import trees
from fclkit._utils.digests import digest
from fclkit._utils.files import cache_root, locked
from fclkit.experiment.code import builtin_digest
from fclkit.experiment.loop import Hooks, Log, train
from fclkit.experiment.trial import Trial
from fclkit.method import implements


def train_once(trial: Trial, hooks: Hooks) -> tuple[Log, bool]:
    """The cached log, or a new one, and whether it is new. A twin run waits here."""
    path = _path(trial, bool(hooks.on_round))  # only then does the log hold each round's figures
    checkpoint = path.with_suffix(".checkpoint")
    resumable = implements(trial.method, "state") and implements(trial.method, "restore")
    with locked(path), locked(checkpoint):
        if stored := trees.load(path):
            log = Log(**stored)
            hooks.report(trial, log.rounds)
        else:
            log = train(trial, hooks, checkpoint if resumable else None)
            trees.save(path, vars(log))
        checkpoint.unlink(missing_ok=True)
    return log, not stored


def remembered(trial: Trial, key: Any, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """An array that depends only on the trial and on `key`, computed once."""
    path = _path(trial, key).with_suffix(".trial")
    with locked(path):
        if (array := trees.load(path)) is None:
            trees.save(path, array := compute())
    return array


def _path(trial: Trial, kind: Any) -> Path:
    # Another torch, or another kind of device, rounds differently and takes another time.
    machine = torch.__version__, trial.device.type
    # A built-in method is known by its version, which whoever edits a clone may not raise.
    key = digest([vars(trial.identity), kind, machine, builtin_digest(type(trial.method))])
    name = trial.name if trial.builtin else "yours"  # a user's name may be any text
    return cache_root() / "results" / f"{name}-{key[:32]}.safetensors"
