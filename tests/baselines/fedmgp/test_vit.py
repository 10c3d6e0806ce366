import pytest
import torch
from torch.testing import assert_close

from fclkit import FclkitError
from fclkit.baselines.fedmgp.vit import PromptedViT

CPU = torch.device("cpu")
MEAN, STD = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.3, 0.4]])[..., None, None]


@pytest.fixture(scope="module")
def vit(vit_folder):
    return PromptedViT(vit_folder, CPU)


@pytest.fixture
def batch():
    """Images, three prompt tokens for each, and prefixes of five."""
    torch.manual_seed(0)
    return torch.rand(4, 3, 8, 8), torch.randn(4, 3, 16), torch.randn(4, 3, 2, 5, 16)


@pytest.mark.parametrize("side", [8, 12])
def test_without_prompts_it_is_transformers_own(side, vit, vit_folder, batch):
    from transformers import ViTModel

    vit.tokens(*batch)  # leaves nothing behind
    x = torch.rand(3, 3, side, side)
    plain = ViTModel.from_pretrained(vit_folder, attn_implementation="eager")
    expected = plain((x - MEAN) / STD, interpolate_pos_encoding=side != 8).last_hidden_state
    assert_close(vit.tokens(x), expected, atol=2e-5, rtol=0)


def test_a_prompt_that_copies_the_class_token_comes_out_as_it_does(vit, batch):
    copies = vit.model.embeddings.cls_token.expand(4, 2, -1)
    assert vit.tokens(batch[0], copies).shape == (4, 1 + 2 + 4, 16)
    assert_close(vit.features(batch[0], copies), vit.tokens(batch[0], copies)[:, 0])


def test_prefixes_join_the_keys_and_values_of_blocks_2_to_4(vit, vit_folder, batch):
    from transformers import AttentionInterface, ViTModel

    x, _, prefixes = batch
    blocks = iter(range(6))

    def by_hand(module, query, key, value, *_, **__):
        block, out = next(blocks), torch.empty_like(query)
        for row in range(4):
            for head, columns in enumerate([slice(0, 8), slice(8, 16)]):
                k, v = key[row, head], value[row, head]
                if 2 <= block <= 4:
                    k = torch.cat([k, prefixes[row, block - 2, 0, :, columns]])
                    v = torch.cat([v, prefixes[row, block - 2, 1, :, columns]])
                out[row, head] = (query[row, head] @ k.T / 8**0.5).softmax(1) @ v
        return out.transpose(1, 2), None

    AttentionInterface.register("by_hand", by_hand)
    oracle = ViTModel.from_pretrained(vit_folder, attn_implementation="by_hand")
    expected = oracle((x - MEAN) / STD).last_hidden_state
    assert_close(vit.tokens(x, None, prefixes), expected, atol=2e-5, rtol=0)


def test_one_samples_prompts_never_reach_anothers_output(vit, batch):
    x, prompts, prefixes = batch
    out = vit.features(x, prompts.requires_grad_(), prefixes.requires_grad_())
    for row in range(4):
        for gradient in torch.autograd.grad(out[row, 0], [prompts, prefixes], retain_graph=True):
            assert gradient.flatten(1).any(1).tolist() == [other == row for other in range(4)]


@pytest.mark.parametrize("options", [{"kind": "dinov2"}, {"blocks": 4}])
def test_other_models_are_refused(options, tiny_transformer):
    with pytest.raises(FclkitError, match="a ViT of at least 5 blocks"):
        PromptedViT(str(tiny_transformer(**options)), CPU)
