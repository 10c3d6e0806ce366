"""Load ViT, DINOv2 and other models of `transformers`. Neither it nor torch is imported early."""

import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL.Image import Resampling

from fclkit._utils.digests import sha256
from fclkit.errors import FclkitError

VIT, DINOV2 = "google/vit-base-patch16-224", "facebook/dinov2-small"
FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
# By `model_type`. ViT's pooler is a dense layer that a classifier's checkpoint does not hold.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "vit": ("ViTModel", {"add_pooling_layer": False}),
    "dinov2": ("Dinov2Model", {}),
}


@dataclass(frozen=True)
class Pretrained:
    name: str  # for a reader; never a path
    model: Any  # frozen, in float32, on the CPU
    size: list[int]  # height and width
    mean: list[float]
    std: list[float]
    evaluation: dict[str, Any]  # how its own processor resizes and crops, in timm's words


def is_on_hub(name: str) -> bool:
    """Whether this names a ViT or DINOv2 on the hub. Such a name is never read as a path."""
    return bool(re.fullmatch(r"(google/vit|facebook/dinov2)(-[a-z0-9]+)+", name))


def is_saved(name: str) -> bool:
    """Whether this is a folder that `save_pretrained` wrote, or the weights in one."""
    return _model_type(_folder(name)) is not None


def check(name: str) -> None:
    """Raise the errors of `load` that can be found without a download."""
    if not is_on_hub(name):
        _check_folder(_folder(name), name)
    require_library(name)


def require_library(name: str) -> None:
    if not find_spec("transformers"):
        raise FclkitError(
            f"{name} needs the transformers library. Install it: pip install 'fclkit[transformers]'"
        )


def import_transformers() -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # in notebooks without widgets
        import transformers
    return transformers


def load(name: str, attention: str = "sdpa") -> Pretrained:
    """A model on the hub, or in a folder that `save_pretrained` wrote."""
    check(name)
    folder = fetch(name, FILES) if is_on_hub(name) else _folder(name)
    kind = _check_folder(folder, name)
    preprocessing = _preprocessing(folder)
    builder, options = MODELS[kind]
    model = frozen_model(builder, folder, name, attn_implementation=attention, **options)
    shown = name if is_on_hub(name) else f"{kind}:{folder.absolute().name}"
    return Pretrained(shown, model, *preprocessing)


def frozen_model(builder: str, folder: Path, name: str, **options: Any) -> Any:
    """The weights in `folder` as the transformers class `builder`, in float32 and on the CPU."""
    import torch

    with loading(name, folder), torch.random.fork_rng(devices=[]):
        model, report = getattr(import_transformers(), builder).from_pretrained(
            folder,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are reported below, by name
            **options,
        )
    # Transformers would fill these with random numbers. We never use the pooler.
    faults = (*report["missing_keys"], *report["mismatched_keys"])  # names, or (name, shapes)
    names = (one if isinstance(one, str) else one[0] for one in faults)
    if unfit := sorted(one for one in names if not one.startswith("pooler.")):
        raise FclkitError(
            f"The weights of {name} do not fit its config.json: {len(unfit)} tensors are missing "
            f"or of another shape, such as {unfit[0]}. Save the model again with save_pretrained."
        )
    model.pooler = None
    return model.eval().requires_grad_(False)


def weights_hash(model: Any) -> str:
    """A hash of the values alone, since the tensors' names change with transformers' version."""
    return sha256(sorted(sha256([one.numpy().tobytes()]) for one in model.parameters())).hex()


def _folder(name: str) -> Path:
    path = Path(name).expanduser()
    return path.parent if path.name == "model.safetensors" else path


def _model_type(folder: Path) -> str | None:
    try:
        config = json.loads((folder / "config.json").read_bytes())
        return None if "architecture" in config else str(config["model_type"])  # timm's key
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _check_folder(folder: Path, name: str) -> str:
    kind = _model_type(folder)
    if kind is None or kind not in MODELS:
        found = f"a {kind} model" if kind else "not a model of the transformers library"
        raise FclkitError(
            f"{name} is {found}. Use {VIT}, {DINOV2}, or a folder with a ViT or DINOv2 in it."
        )
    if lacking := [file for file in FILES if not (folder / file).is_file()]:
        raise FclkitError(
            f"{name} lacks {' and '.join(lacking)}. Call save_pretrained on both the model and "
            "its image processor, or copy the file from the model's page on the hub."
        )
    return kind


def fetch(name: str, files: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """The folder in the hub's cache that holds these files of a model."""
    import_transformers()  # before the hub's client, whose import would not be quiet
    from huggingface_hub import hf_hub_download, list_repo_files, try_to_load_from_cache

    # Asking the hub each time would be slow without a network. Its cache also records absence.
    kept = [try_to_load_from_cache(name, file) for file in files]
    is_known = all(try_to_load_from_cache(name, file) for file in optional)
    if is_known and all(isinstance(path, str) for path in kept):
        return Path(str(kept[0])).parent
    try:
        fetched = [hf_hub_download(name, file) for file in files]
        for file in optional:
            try:
                hf_hub_download(name, file)
            except Exception:  # the error alone does not tell a missing file from a lost answer
                if file in list_repo_files(name):
                    raise
    except Exception as error:  # the hub's client and its HTTP library share no base
        raise FclkitError(
            f"Could not get {name} ({_cause(error)}). Check the name and the network, or copy "
            f"{', '.join([*files, *optional])} from the Hugging Face hub to a folder and give "
            "its path."
        ) from error
    return Path(fetched[0]).parent


def _preprocessing(folder: Path) -> tuple[list[int], list[float], list[float], dict[str, Any]]:
    """The size that the model's own processor ends with, its mean and deviation, and its way."""
    file = folder / "preprocessor_config.json"
    try:
        config = json.loads(file.read_bytes())
        size = config["crop_size" if config.get("do_center_crop") else "size"]
        sides = [size["height"], size["width"]] if isinstance(size, dict) else [size, size]
        mean, std = [0.0] * 3, [1.0] * 3
        if config.get("do_normalize", True):
            mean, std = config["image_mean"], config["image_std"]
        evaluation = {"crop_pct": 1.0, "crop_mode": "squash"}
        if config.get("do_center_crop"):
            before = config["size"]
            shorter = min(before.values()) if isinstance(before, dict) else before
            evaluation = {"crop_pct": sides[0] / shorter}
        evaluation["interpolation"] = Resampling(config.get("resample", 2)).name.lower()
        return list(map(int, sides)), list(map(float, mean)), list(map(float, std)), evaluation
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FclkitError(
            f"{file} gives no fixed size, image_mean and image_std ({_cause(error)}). Copy it "
            "from the model's page on the hub."
        ) from error


@contextmanager
def loading(name: str, folder: Path) -> Iterator[None]:
    """Turn any failure into one message, and hide transformers' progress bar and warnings."""
    logging = import_transformers().utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # transformers and safetensors share no base
        raise FclkitError(
            f"Could not load {name} ({_cause(error)}). Check the files in {folder}."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition('. ')[0]}"
