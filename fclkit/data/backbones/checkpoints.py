"""What `backbone=` may be, and from there to a frozen network."""

import json
import os
import re
import warnings
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fclkit.data.backbones import transformer
from fclkit.errors import FclkitError

if TYPE_CHECKING:
    from torch import nn

    from fclkit.data.backbones.network import Network

# Pinned, as timm may change which weights a bare name means.
RESNET18 = "resnet18.a1_in1k"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
HUB_MODELS = (transformer.VIT, transformer.DINOV2)
WEIGHTS = (".safetensors", ".pt", ".pth", ".bin")


def check_backbone(name: object) -> str:
    """`auto`, `pixels`, a model's name, a checkpoint, or NAME:CHECKPOINT. It downloads nothing."""
    if not isinstance(name, str | os.PathLike):
        raise FclkitError(f"backbone must be a name or a path, not {name!r}.")
    text = os.fspath(name)
    if text in ("auto", "pixels", "resnet18"):
        return text
    if is_for_text(text):
        transformer.require_library(text)
    elif _is_transformer(text):
        transformer.check(text)
    else:
        _parse(text)
    return text


def is_on_hub(name: str) -> bool:
    """Whether this name is always looked up on the hub, and never read as a path."""
    return transformer.is_on_hub(name) or bool(
        re.fullmatch(r"sentence-transformers/\w[\w.-]*", name)
    )


def is_for_text(name: str) -> bool:
    """Whether this is a folder with a tokenizer, or an owner/name that is no image backbone."""
    if is_on_hub(name):
        return not transformer.is_on_hub(name)
    if (path := Path(name).expanduser()).exists():
        return (path / "tokenizer.json").is_file()
    is_mistyped = name.endswith(WEIGHTS) or get_close_matches(name, HUB_MODELS, cutoff=0.8)
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not is_mistyped


def open_network(name: str, device: str = "auto", **how: Any) -> "Network":
    """`how` may hold a `preprocessing`, a `size` and a `precision`."""
    if is_for_text(name):
        raise FclkitError(
            f"{name} is no backbone for images, nor a checkpoint of one. Check the path, or use "
            f"auto, a timm name, {' or '.join(HUB_MODELS)}. For sentences, name their column "
            "with text=."
        )
    import_timm()  # before the network's module does, which would not be quiet
    import torch

    from fclkit.data.backbones.network import ClassToken, Network

    if _is_transformer(name):
        pretrained = transformer.load(name)
        return Network(ClassToken(pretrained), pretrained.name, device, **how)
    architecture, checkpoint = _parse(name)
    with torch.random.fork_rng(devices=[]):  # building a model draws from the user's generator
        if checkpoint:
            model = _from_file(architecture, checkpoint)
            return Network(
                model, f"{architecture.partition('.')[0]}:{checkpoint.name}", device, **how
            )
        return Network(_from_hub(architecture), architecture, device, **how)


def _is_transformer(text: str) -> bool:
    """A timm name stays one, even beside a folder that is called the same."""
    if transformer.is_on_hub(text):
        return True
    return transformer.is_saved(text) and not import_timm().is_model(text)


def import_timm() -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # in notebooks without widgets
        import timm
    return timm


def _parse(text: str) -> tuple[str, Path | None]:
    """The model's full timm name, and the file with its weights if they are the user's."""
    timm = import_timm()
    name, colon, path = text.partition(":")
    if name in ("hf-hub", "hf_hub") and path:
        return text, None
    if timm.is_model(name):
        checkpoint = _checkpoint(path) if colon else None
    elif set(text) & set(":/\\") or text.endswith(WEIGHTS):
        if len(name) > 1 and name.isidentifier() and colon:  # not a Windows drive
            raise _unknown(name)
        if get_close_matches(text, HUB_MODELS, cutoff=0.8) and not Path(text).exists():
            raise _unknown(text)
        checkpoint = _checkpoint(text)
        name = _architecture_beside(checkpoint)
    else:
        raise _unknown(text)

    name = RESNET18 if name == "resnet18" else name
    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=bool(checkpoint))
    except RuntimeError:
        raise _unknown(name) from None
    if not checkpoint and not config.has_weights:
        raise FclkitError(f"timm has no weights for {name}. Give yours as {name}:PATH.")
    return (
        f"{name}.{config.tag}" if config and config.tag and "." not in name else name
    ), checkpoint


def _unknown(name: str) -> FclkitError:
    choices = [
        "pixels",
        MINILM,
        *HUB_MODELS,
        *import_timm().list_models(),
        *import_timm().list_pretrained(),
    ]
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return FclkitError(
        f"Unknown backbone {name!r}.{hint} Use auto, pixels, a name from timm.list_pretrained(), "
        f"{', '.join(HUB_MODELS)}, or NAME:PATH for your own weights. For text, use the "
        f"hub's whole name, such as {MINILM}."
    )


def _checkpoint(text: str) -> Path:
    path = Path(text).expanduser()
    path = path / "model.safetensors" if path.is_dir() else path
    if not path.is_file():
        raise FclkitError(f"There is no checkpoint {path}. Check the path in backbone=.")
    return path


def _architecture_beside(checkpoint: Path) -> str:
    """A folder from the hub names its model in config.json. Other weights are resnet18's."""
    try:
        config = json.loads(checkpoint.with_name("config.json").read_bytes())
        tag = config.get("pretrained_cfg", {}).get("tag")
        name = f"{config['architecture']}.{tag}" if tag else config["architecture"]
    except (OSError, ValueError, KeyError, AttributeError):
        return "resnet18"
    if not import_timm().is_model(name):
        raise _unknown(name)
    return name


def _from_hub(name: str, offline: str = "") -> "nn.Module":
    """A pretrained timm model. `offline` is the mend to offer, if `backbone=` is not one."""
    from huggingface_hub import try_to_load_from_cache

    timm = import_timm()
    config = None if ":" in name else timm.models.get_pretrained_cfg(name)
    repository = config and not config.hf_hub_filename and config.hf_hub_id
    # timm would ask the hub each time, which is slow without a network.
    kept = try_to_load_from_cache(repository, "model.safetensors") if repository else None
    overlay = {"file": kept, "custom_load": False} if isinstance(kept, str) else None
    try:
        return timm.create_model(
            name, pretrained=True, num_classes=0, pretrained_cfg_overlay=overlay
        )
    except Exception as error:  # the hub's client, its HTTP library and safetensors share no base
        cause = f"{type(error).__name__}: {str(error).partition('. ')[0]}"
        offline = offline or (
            f"fetch model.safetensors of {repository or name} from the Hugging Face hub another "
            "way and give it as backbone=NAME:PATH"
        )
        mend = (
            f"Delete {os.path.realpath(kept)}, and it will be fetched again."
            if isinstance(kept, str)
            else f"Check the network, or {offline}."
        )
        raise FclkitError(f"Could not get the weights of {name} ({cause}). {mend}") from error


def _from_file(name: str, checkpoint: Path) -> "nn.Module":
    import torch

    timm = import_timm()
    if checkpoint.suffix != ".safetensors" and torch.__version__ < "2.10":  # CVE-2026-24747
        raise FclkitError(
            f"torch {torch.__version__} cannot open {checkpoint} safely, as such a file can run "
            "code before torch 2.10. Update torch, or save the weights as .safetensors."
        )
    try:
        weights = timm.models.load_state_dict(str(checkpoint), weights_only=True)
    except Exception as error:  # torch.load raises many kinds
        raise FclkitError(
            f"{checkpoint} is damaged, or holds more than tensors and is not safe to open. "
            "Save the model's state_dict() as .safetensors or with torch.save."
        ) from error

    model = timm.create_model(name, pretrained=False, num_classes=0)
    needed = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}
    given = {key: tuple(getattr(tensor, "shape", ())) for key, tensor in weights.items()}
    head = model.pretrained_cfg.get("classifier") or ()
    ignored = tuple(f"{one}." for one in ([head] if isinstance(head, str) else head))
    unfit = sorted(
        key
        for key in needed.keys() | given.keys()
        if needed.get(key) != given.get(key)
        and not (key.startswith(ignored) or key.endswith("num_batches_tracked"))
    )
    if unfit:
        raise FclkitError(
            f"{checkpoint} does not fit {name}: {len(unfit)} tensors are missing, extra or of "
            f"another shape, such as {unfit[0]}. Name its timm model, as in backbone=NAME:PATH."
        )
    model.load_state_dict(weights, strict=False)
    return model
