"""FedAE's settings, described without importing torch."""

from fclkit._utils.rules import Builtin, Choice, Flag, Number, Setting

SIZE = Number(1, 4096, whole=True)

# "paper" is the supplement, or the authors' code where the supplement is silent.
SETTINGS = {
    "personalize": Setting(True, Flag(), "paper"),
    "fusion": Setting("distill", Choice(("distill", "average")), "paper"),
    "pseudo_samples": Setting(100, Number(1, 10_000, whole=True), "paper"),
    "distillation": Setting(0.05, Number(0), "paper"),
    "lr": Setting(1e-3, Number(0, above=True), "paper"),
    "weight_decay": Setting(1e-3, Number(0), "paper"),
    "batch_size": Setting(32, SIZE, "paper"),
    "hidden": Setting(256, SIZE, "paper"),
    "latent": Setting(128, SIZE, "paper"),
    "scaling": Setting("logistic", Choice(("logistic", "none"))),
}

METHODS = {"fedae": Builtin("FedAE", "fclkit.fedae.method:FedAE", SETTINGS)}
