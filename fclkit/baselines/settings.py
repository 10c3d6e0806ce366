"""The baselines and their settings. Free of torch, so that a wrong value is refused at once."""

from fclkit._utils.rules import COUNT, SHARE, Builtin, Choice, Number, Setting

_POSITIVE = Number(0, above=True)

# None of these is tuned method by method: the methods must differ in their mechanism alone.
_TRAINER = {
    "learning_rate": Setting(1e-3, _POSITIVE, "paper"),
    "batch_size": Setting(32, COUNT, "paper"),
    "weight_decay": Setting(1e-3, Number(0)),
    "hidden": Setting(128, Number(1, 16_384, whole=True)),
}


def _baseline(name: str, path: str, **settings: Setting) -> Builtin:
    return Builtin(f"{name} (features)", f"fclkit.baselines.{path}", {**_TRAINER, **settings})


METHODS = {
    "fedavg": _baseline("FedAvg", "fedavg:FedAvg"),
    "fedprox": _baseline(
        "FedProx",
        "fedprox:FedProx",
        mu=Setting(0.1, Number(0), candidates=(0.01, 0.1, 1.0)),
    ),
    "ewc": _baseline(
        "FedAvg+EWC",
        "ewc:EWC",
        strength=Setting(30.0, Number(0), candidates=(1.0, 30.0, 1000.0)),
    ),
    "glfc": _baseline(
        "GLFC",
        "glfc:GLFC",
        memory=Setting(2000, Number(0, whole=True), "paper"),
        distillation=Setting(0.5, SHARE, "paper"),
        detection=Setting("told", Choice(("told", "entropy"))),
        threshold=Setting(1.2, Number(0), "paper"),
    ),
    "fedspace": _baseline(
        "FedSpace",
        "fedspace:FedSpace",
        prototype_weight=Setting(1.0, Number(0), candidates=(0.01, 1.0, 20.0)),
        representation_weight=Setting(0.01, Number(0), "paper"),
        temperature=Setting(0.1, _POSITIVE, "paper"),
        model_blend=Setting(0.5, Number(0, 1, above=True), "paper"),
        prototype_blend=Setting(0.1, SHARE, "paper"),
    ),
    "central": _baseline("Central", "central:Central"),
}
