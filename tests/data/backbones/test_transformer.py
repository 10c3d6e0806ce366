import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import interpolate

import fclkit
from fclkit import FclkitError
from fclkit.data.backbones import transformer
from fclkit.data.backbones.checkpoints import check_backbone, open_network
from fclkit.data.backbones.network import Network

PIXELS = np.random.default_rng(0).integers(256, size=(11, 6, 5, 3), dtype=np.uint8)


def rewrite(file, **changes):
    file.write_bytes(json.dumps(json.loads(file.read_bytes()) | changes).encode())


@pytest.mark.parametrize("kind", ["vit", "dinov2"])
def test_features_are_the_class_token_of_the_plain_forward_pass(kind, tiny_transformer):
    import transformers

    folder = tiny_transformer(kind)
    x = interpolate(torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255, 8, mode="bilinear")
    mean, std = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.3, 0.4]])[..., None, None]
    plain = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager")
    out = plain((x - mean) / std, output_hidden_states=True)
    blocks = torch.cat([out.last_hidden_state[:, 0], out.hidden_states[4][:, 1:].mean(1)], dim=1)
    made = open_network(str(folder), "cpu").extract(list(PIXELS), blocks=True)
    np.testing.assert_allclose(made["pooled"], blocks[:, :16].detach(), atol=2e-5)
    np.testing.assert_allclose(made["blocks"], blocks.detach(), atol=2e-5)


def test_the_cache_follows_weights_and_preprocessing(
    tiny_transformer, tmp_path, write_images, monkeypatch, capfd
):
    write_images(tmp_path / "photos", "a/1.png", "a/2.png")
    folder, other, passes, extract = (
        tiny_transformer(),
        tiny_transformer(seed=1),
        [],
        Network.extract,
    )
    monkeypatch.setattr(Network, "extract", lambda *args: passes.append(1) or extract(*args))
    state, _ = torch.get_rng_state(), capfd.readouterr()
    data = fclkit.load(tmp_path / "photos", folder, blocks=True)
    assert (data.backbone, data.train_blocks.shape) == ("vit:tiny", (1, 32))
    assert torch.equal(torch.get_rng_state(), state)
    assert capfd.readouterr() == ("", "")

    moved = shutil.copytree(folder, tmp_path / "moved")
    fclkit.load(tmp_path / "photos", moved / "model.safetensors")
    assert len(passes) == 1
    fclkit.load(tmp_path / "photos", other)
    rewrite(moved / "preprocessor_config.json", size=12)
    fclkit.load(tmp_path / "photos", moved)
    rewrite(moved / "config.json", num_attention_heads=4)
    fclkit.load(tmp_path / "photos", moved)
    assert len(passes) == 4


def test_a_name_is_fetched_once(tiny_transformer, monkeypatch):
    folder, kept = tiny_transformer(), {}

    def download(name, file):
        assert (name, file) not in kept
        return kept.setdefault((name, file), str(folder / file))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *key: kept.get(key))
    assert check_backbone(transformer.VIT) == transformer.VIT
    assert not kept
    first, second = open_network(transformer.VIT), open_network(transformer.VIT)
    assert first.name == transformer.VIT
    assert first.description == second.description == open_network(str(folder)).description


def test_without_the_hub_the_mend_is_named(monkeypatch):
    def offline(*_):
        raise ConnectionError("no route")

    pytest.importorskip("transformers")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    with pytest.raises(FclkitError, match=r"no route.*model\.safetensors.*give its path"):
        open_network(transformer.DINOV2)


def test_without_the_library_the_pip_command_is_named(monkeypatch):
    monkeypatch.setattr(transformer, "find_spec", lambda _: None)
    with pytest.raises(FclkitError, match=r"pip install 'fclkit\[transformers\]'"):
        check_backbone(transformer.DINOV2)


@pytest.mark.parametrize("name", ["facebook/dino2-small", "dinov2-small", "Facebook/dinov2-small"])
def test_a_mistyped_name_gets_a_suggestion(name):
    with pytest.raises(FclkitError, match="Did you mean 'facebook/dinov2-small'"):
        check_backbone(name)


def drop_a_tensor(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["vit.layernorm.bias"]
    save_file(weights, folder / "fewer", {"format": "pt"})
    (folder / "fewer").replace(folder / "model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (drop_a_tensor, r"do not fit.*layernorm\.bias"),
        (lambda at: rewrite(at / "config.json", intermediate_size=8), "do not fit"),
        (lambda at: rewrite(at / "config.json", model_type="bert"), "is a bert model"),
        (lambda at: (at / "model.safetensors").write_bytes(b"cut"), "Could not load"),
        (lambda at: (at / "model.safetensors").unlink(), r"lacks model\.safetensors"),
        (lambda at: (at / "preprocessor_config.json").unlink(), "lacks preprocessor_config"),
        (lambda at: rewrite(at / "preprocessor_config.json", size={}), "no fixed size"),
    ],
)
def test_a_faulty_folder_is_refused(spoil, message, tiny_transformer):
    spoil(folder := tiny_transformer(blocks=1))
    with pytest.raises(FclkitError, match=message):
        open_network(str(folder))


@pytest.mark.cuda
@pytest.mark.parametrize("kind", ["vit", "dinov2"])
def test_cuda_gives_the_cpus_features(kind, tiny_transformer):
    folder = str(tiny_transformer(kind))
    cpu, cuda = (open_network(folder, d).extract(list(PIXELS))["pooled"] for d in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda, cpu, atol=1e-4)
