"""A frozen text encoder, from sentences to features, as sentence-transformers computes them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fclkit._utils import devices
from fclkit._utils.digests import digest
from fclkit.data.backbones import onednn, transformer
from fclkit.data.backbones.checkpoints import MINILM, is_for_text, is_on_hub
from fclkit.data.backbones.speedups import use_onednn
from fclkit.errors import FclkitError

FILES = ("config.json", "tokenizer.json", "model.safetensors")
MODULES, LIMITS, POOLING = "modules.json", "sentence_bert_config.json", "1_Pooling/config.json"
OPTIONAL = ("tokenizer_config.json", MODULES, LIMITS, POOLING)
PROBE = "Élan, CASE 字"  # its tokens show how case, accents and other scripts are treated
BATCH_TOKENS = 8192
# What one more pass through the model costs, in tokens of padding.
CPU_PASS, GPU_PASS = 48, BATCH_TOKENS


def open_encoder(name: str, device: str = "auto", precision: str = "float32") -> "Encoder":
    """`name` is `auto`, a model on the hub, or a folder that holds one."""
    name = MINILM if name == "auto" else name
    if not is_for_text(name):
        raise FclkitError(
            f"{name} is no text encoder. Leave backbone out, or give a model of the hub such as "
            f"{MINILM}, or a folder with {', '.join(FILES)}."
        )
    transformer.require_library(name)
    folder = Path(name).expanduser()
    if folder.is_dir() and not is_on_hub(name):
        return Encoder(folder, f"text:{folder.absolute().name}", device, precision)
    return Encoder(transformer.fetch(name, FILES, OPTIONAL), name, device, precision)


class Encoder:
    """Tokenises sentences, runs the model, and pools each sentence's tokens into one row."""

    def __init__(self, folder: Path, name: str, device: str, precision: str) -> None:
        self.name, self._device, self._precision = name, devices.resolve(device), precision
        model = transformer.frozen_model("AutoModel", folder, name, trust_remote_code=False)
        config = model.config
        config.use_cache = False  # a decoder would keep every layer's keys and values
        with transformer.loading(name, folder):
            self._pooling, self._is_normalised = _pooling(folder)
            self._tokenizer = transformer.import_transformers().AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False
            )
            limits = _read(folder / LIMITS, {})
            self._is_lowered = limits.get("do_lower_case", False)
            self.max_tokens: int = limits.get("max_seq_length") or min(
                self._tokenizer.model_max_length, _positions(model)
            )
        tokens = [self._tokenizer.get_vocab(), self._tokens([PROBE], self.max_tokens)]
        self.description = {
            "backbone": f"{config.model_type}, {config.num_attention_heads} heads",
            "checkpoint": transformer.weights_hash(model),
            "preprocessing": f"up to {self.max_tokens} tokens of tokenizer {digest(tokens)[:12]}, "
            f"{self._pooling} pooling, {'length 1' if self._is_normalised else 'not scaled'}",
        }
        if precision != "float32":
            self.description["precision"] = precision
        elif self._device.type == "cpu" and onednn.supports(precision):
            use_onednn(model, precision)
        self._model = model.to(self._device)

    def count_cut(self, sentences: list[str]) -> int:
        """How many of these have more than `max_tokens` tokens, and so lose their end."""
        pieces = (sentences[at : at + 256] for at in range(0, len(sentences), 256))
        tokens = (ids for piece in pieces for ids in self._tokens(piece, self.max_tokens + 1))
        return sum(len(ids) > self.max_tokens for ids in tokens)

    def extract(self, sentences: list[str], blocks: bool = False) -> dict[str, np.ndarray]:
        """The `pooled` features. A text encoder has no inner `blocks`."""
        tokens = self._tokens(sentences, self.max_tokens)
        one_pass = CPU_PASS if self._device.type == "cpu" else GPU_PASS
        batches = list(_batches(np.array([len(ids) for ids in tokens]), one_pass))
        with torch.inference_mode(), devices.computing_in(self._precision, self._device):
            x = torch.cat([self._pooled([tokens[row] for row in rows]) for rows in batches]).cpu()
        if not x.isfinite().all():
            raise FclkitError(f"{self.name} gives features that are not finite. Check its weights.")
        return {"pooled": x.numpy()[np.concatenate(batches).argsort()]}

    def _tokens(self, sentences: list[str], limit: int) -> list[list[int]]:
        sentences = [one.lower() for one in sentences] if self._is_lowered else sentences
        return self._tokenizer(sentences, truncation=True, max_length=limit)["input_ids"]

    def _pooled(self, tokens: list[list[int]]) -> Tensor:
        lengths = torch.tensor([len(ids) for ids in tokens])
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        ids = torch.full(mask.shape, self._tokenizer.pad_token_id or 0)
        ids[mask] = torch.tensor([one for row in tokens for one in row], dtype=ids.dtype)
        ids, mask = ids.to(self._device), mask.long().to(self._device)
        states = self._model(input_ids=ids, attention_mask=mask).last_hidden_state.float()
        if self._pooling == "cls":
            x = states[:, 0]
        else:
            x = (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
        return torch.nn.functional.normalize(x) if self._is_normalised else x.clone()


def _positions(model: Any) -> int:
    """How many tokens fit. RoBERTa and MPNet count their positions from after the padding's."""
    table = dict(model.named_modules()).get("embeddings.position_embeddings")
    padding = getattr(table, "padding_idx", None)
    return model.config.max_position_embeddings - (0 if padding is None else padding + 1)


def _batches(lengths: np.ndarray, one_pass: int) -> Iterator[np.ndarray]:
    """Row numbers, longest first. A batch ends where its padding would cost more than a pass."""
    rows = np.argsort(-lengths, kind="stable")
    while len(rows):
        longest = lengths[rows[0]]
        padding = np.cumsum(longest - lengths[rows[: max(BATCH_TOKENS // longest, 1)]])
        batch, rows = np.split(rows, [np.count_nonzero(padding <= one_pass)])
        yield batch


def _pooling(folder: Path) -> tuple[str, bool]:
    """`mean` or `cls`, and whether rows are scaled to length 1. A plain model gets the mean."""
    steps = [module["type"].rpartition(".")[2] for module in _read(folder / MODULES, [])]
    if not steps:
        return "mean", False
    config = json.loads((folder / POOLING).read_bytes())
    # Newer versions write "pooling_mode": "cls", and older ones "pooling_mode_cls_token": true.
    older = [key.split("_", 2)[2] for key, on in config.items() if on and "_mode_" in key]
    mode = config.get("pooling_mode") or " and ".join(older)
    mode = {"mean_tokens": "mean", "cls_token": "cls"}.get(str(mode), mode)
    if others := set(steps) - {"Transformer", "Pooling", "Normalize"}:
        raise ValueError(f"its {min(others)} step is not supported")
    if mode not in ("mean", "cls"):
        raise ValueError(f"it pools by {mode}, and only mean and cls are supported")
    return mode, "Normalize" in steps


def _read(file: Path, default: Any) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else default
