"""A frozen ViT that takes prompt tokens, and prefixes for the keys and values of its attention.

The prefixes enter through transformers' public `AttentionInterface`, and the tokens through a hook.
"""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from fclkit._utils import devices
from fclkit.data.backbones import transformer
from fclkit.errors import FclkitError

ATTENTION = "fclkit_prefixed"
PREFIXED = (2, 3, 4)  # the blocks that take a prefix, from 0
# One for each block, in order. Older versions of transformers pass no keyword down to attention.
_prefixes: ContextVar[Iterator[Tensor | None]] = ContextVar("prefixes")


class PromptedViT:
    def __init__(self, name: str, device: torch.device) -> None:
        transformer.check(name)
        transformer.import_transformers().AttentionInterface.register(ATTENTION, _attend)
        self.pretrained = transformer.load(name, ATTENTION)
        config = self.pretrained.model.config
        if config.model_type != "vit" or config.num_hidden_layers <= max(PREFIXED):
            raise FclkitError(
                f"FedMGP prompts a ViT of at least {max(PREFIXED) + 1} blocks, but {name} is a "
                f"{config.model_type} of {config.num_hidden_layers}. Use {transformer.VIT}."
            )
        self.model = self.pretrained.model.to(device)
        self.width: int = config.hidden_size
        self.patch: int = config.patch_size

    def tokens(
        self, x: Tensor, prompts: Tensor | None = None, prefixes: Tensor | None = None
    ) -> Tensor:
        """The outputs at the class token, the prompts and the patches, in that order.

        `x` is (rows, 3, side, side) in [0, 1] and `prompts` is (rows, tokens, width). `prefixes`
        is (rows, len(PREFIXED), 2, tokens, width), with the keys before the values.
        """

        def insert(embeddings: Any, _: Any, out: Tensor) -> Tensor:
            if prompts is None:
                return out
            placed = prompts + embeddings.position_embeddings[:, :1]  # the class token's place
            return torch.cat([out[:, :1], placed, out[:, 1:]], dim=1)

        by_block = {} if prefixes is None else dict(zip(PREFIXED, prefixes.unbind(1), strict=True))
        scale = torch.tensor([self.pretrained.mean, self.pretrained.std], dtype=x.dtype)
        mean, std = devices.send(scale, x.device)[..., None, None]
        x = (x - mean) / std
        before = _prefixes.set(map(by_block.get, range(self.model.config.num_hidden_layers)))
        try:
            with self.model.embeddings.register_forward_hook(insert):
                return self.model(x, interpolate_pos_encoding=True).last_hidden_state
        finally:
            _prefixes.reset(before)

    def features(self, x: Tensor, prompts: Tensor, prefixes: Tensor | None = None) -> Tensor:
        """The mean of the outputs at the prompts."""
        return self.tokens(x, prompts, prefixes)[:, 1 : 1 + prompts.shape[1]].mean(1)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """One block's attention, on (rows, heads, tokens, width of a head), with the next prefix."""
    if (prefix := next(_prefixes.get())) is not None:
        keys, values = prefix.unflatten(-1, (key.shape[1], -1)).transpose(2, 3).unbind(1)
        key, value = torch.cat([keys, key], dim=2), torch.cat([values, value], dim=2)
    return scaled_dot_product_attention(query, key, value, scale=scaling).transpose(1, 2), None
