"""Ways to extract features. The weights and inputs are random, so nothing is downloaded."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fclkit.data.backbones.checkpoints import import_timm
from fclkit.data.backbones.text import open_encoder
from fclkit.data.backbones.transformer import Pretrained, import_transformers
from fclkit.speed import peers
from fclkit.speed.timing import Contenders

RESNET, VIT, DINOV2 = "ResNet-18", "ViT-B/16", "DINOv2-small"
PLAIN = "a plain eager loop"
PLAIN_BATCH = 64
PEER_BATCHES = (1, 8)  # which of these suits an engine depends on the processor
WORDS = [f"w{at}" for at in range(1000)]


def _random(build: Callable[[], Any]) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return build().eval()


def image_model(name: str) -> nn.Module:
    return _random(partial(_image_model, name))


def _image_model(name: str) -> nn.Module:
    from fclkit.data.backbones.network import ClassToken

    if name == RESNET:
        return import_timm().create_model("resnet18", num_classes=0, zero_init_last=False)
    library = import_transformers()
    if name == VIT:
        model = library.ViTModel(library.ViTConfig(), add_pooling_layer=False)
    else:
        config = library.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
        model = library.Dinov2Model(config)
    return ClassToken(Pretrained(name, model, [224, 224], [0.5] * 3, [0.5] * 3, {}))


def images(backbone: str, count: int, device: torch.device) -> Contenders:
    """The features of `count` images, which every contender enlarges from 32 to 224 pixels."""
    import_timm()
    from fclkit.data.backbones.network import Network

    small = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    model, precisions = image_model(backbone), ["float32"]
    # Without the processor's own instructions, bfloat16 is many times slower.
    if device.type == "cuda" or getattr(torch.cpu, "_is_avx512_bf16_supported", bool)():
        precisions.append("bfloat16")
    contenders: dict[str, Callable[[], Any]] = {}
    for precision in precisions:
        network = Network(copy.deepcopy(model), backbone, str(device), precision=precision)
        ours = partial(lambda network: network.extract(list(small))["pooled"], network)
        contenders[_named("ours", precision)] = ours
    config: Any = model.to(device).pretrained_cfg
    mean, std = (torch.tensor(config[key], device=device)[:, None, None] for key in ("mean", "std"))

    def inputs(size: int) -> Iterator[Tensor]:
        for batch in torch.from_numpy(small).split(size):
            pixels = batch.to(device).permute(0, 3, 1, 2) / 255
            yield interpolate((pixels - mean) / std, 224, mode="bilinear").contiguous()

    @torch.no_grad()
    def plain() -> Tensor:
        return torch.cat([model(x) for x in inputs(PLAIN_BATCH)]).cpu()

    def through(engine: peers.Engine, batch: int) -> np.ndarray:
        return np.concatenate([engine(x.numpy()) for x in inputs(batch)])

    contenders[PLAIN] = plain
    if device.type == "cpu":
        batches = sorted({math.gcd(count, batch) for batch in PEER_BATCHES})
        for name, precision, batch, engine in peers.engines(
            model, next(inputs(1))[0], precisions, batches
        ):
            name = f"{_named(name, precision)}, {batch} at a time"
            contenders[name] = partial(through, engine, batch)
    return contenders


def _named(contender: str, precision: str) -> str:
    return contender if precision == "float32" else f"{contender} in {precision}"


def random_sentences(count: int) -> list[str]:
    """Of 4 to 40 words, each of which is one token."""
    generator = np.random.default_rng(0)
    return [" ".join(generator.choice(WORDS, n)) for n in generator.integers(4, 41, count)]


def save_text_model(folder: Path) -> tuple[Any, Any]:
    """A model of MiniLM's shape, and its tokenizer."""
    library, words = import_transformers(), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    model = _random(lambda: library.BertModel(library.BertConfig(vocab_size=len(words), **sizes)))
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words), encoding="utf-8")
    tokenizer = library.AutoTokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def sentences(count: int, device: torch.device) -> Contenders:
    text = random_sentences(count)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        model, tokenizer = save_text_model(Path(folder))
        encoder = open_encoder(folder, str(device))
    model.to(device)

    @torch.no_grad()
    def plain() -> Tensor:
        order, parts = np.argsort([-len(one) for one in text]), []
        for rows in np.array_split(order, range(32, count, 32)):
            given = tokenizer([text[row] for row in rows], padding=True, return_tensors="pt")
            mask = given.to(device)["attention_mask"][..., None]
            parts.append((model(**given).last_hidden_state * mask).sum(1) / mask.sum(1))
        return torch.cat(parts).cpu()[order.argsort()]

    return {
        "ours": lambda: encoder.extract(text)["pooled"],
        "a plain loop, on batches of 32 sorted by length": plain,
    }
