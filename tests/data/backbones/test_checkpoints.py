import json
import os

import pytest
import timm
import torch
from safetensors.torch import save_file

import fclkit
from fclkit import FclkitError
from fclkit.data.backbones.checkpoints import check_backbone, open_network


@pytest.fixture(scope="module")
def weights(random_model):
    return random_model("test_resnet").state_dict()


@pytest.mark.parametrize("name", ["auto", "pixels", "resnet18", "resnet50", "resnet50.a1_in1k"])
def test_known_names_pass(name):
    assert check_backbone(name) == name


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet_18", "Did you mean 'resnet18'"),
        ("resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("resnet_18:w.pt", "Did you mean 'resnet18'"),
        ("missing.safetensors", "no checkpoint missing.safetensors"),
        ("resnet18:no/such.pt", "no checkpoint"),
        ("resnet200", "no weights for resnet200"),
        (18, "must be a name"),
    ],
)
def test_others_are_refused(name, message):
    with pytest.raises(FclkitError, match=message):
        check_backbone(name)


def test_a_checkpoint_is_known_by_its_values(weights, small_backbone, tmp_path):
    description = open_network(small_backbone).description
    save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_bytes(json.dumps({"architecture": "test_resnet"}).encode())
    assert open_network(str(tmp_path)).description == description

    save_file(weights | {"bn1.bias": weights["bn1.bias"] + 1}, tmp_path / "model.safetensors")
    assert open_network(str(tmp_path)).description["checkpoint"] != description["checkpoint"]


@pytest.mark.parametrize("fault", ["missing", "extra", "reshaped"])
def test_weights_that_do_not_fit_are_refused(weights, tmp_path, fault):
    unfit = {
        "missing": {key: value for key, value in weights.items() if key != "bn1.bias"},
        "extra": weights | {"layer1.5.bn1.bias": torch.zeros(1)},
        "reshaped": weights | {"bn1.bias": torch.zeros(1)},
    }
    save_file(unfit[fault], tmp_path / "w.safetensors")
    with pytest.raises(FclkitError, match=r"does not fit test_resnet.*bn1\.bias"):
        open_network(f"test_resnet:{tmp_path / 'w.safetensors'}")


opens_pickles = pytest.mark.skipif(torch.__version__ < "2.10", reason="needs torch 2.10")


@opens_pickles
def test_a_wrapped_state_dict_is_the_same_checkpoint(weights, small_backbone, tmp_path):
    wrapped = {"state_dict": {f"module.{key}": value for key, value in weights.items()}}
    torch.save(wrapped, tmp_path / "w.pth")
    network = open_network(f"test_resnet:{tmp_path / 'w.pth'}")
    assert network.description == open_network(small_backbone).description


def test_a_torch_with_an_unsafe_unpickler_opens_only_safetensors(
    weights, small_backbone, tmp_path, monkeypatch
):
    torch.save(weights, tmp_path / "w.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1+cu126"))
    with pytest.raises(FclkitError, match=r"Update torch, or save the weights as \.safetensors"):
        open_network(f"test_resnet:{tmp_path / 'w.pt'}")
    assert open_network(small_backbone).name == "test_resnet:small.safetensors"


@opens_pickles
def test_a_checkpoint_can_run_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"conv1.weight": MakesAFolder()}, tmp_path / "w.pt")
    with pytest.raises(FclkitError, match="more than tensors"):
        open_network(str(tmp_path / "w.pt"))
    assert not (tmp_path / "ran").exists()


def test_without_the_hub_the_mend_is_named(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(FclkitError, match=r"no route.*timm/resnet34\.a2_in1k.*NAME:PATH"):
        open_network("resnet34.a2_in1k")


def test_loading_names_no_path_and_leaves_the_users_generator_alone(
    small_backbone, tmp_path, write_images
):
    write_images(tmp_path, "a/1.png", "a/2.png")
    state = torch.get_rng_state()
    data = fclkit.load(tmp_path, small_backbone, blocks=True)
    assert torch.equal(torch.get_rng_state(), state)
    assert (data.backbone, data.train_blocks) == ("test_resnet:small.safetensors", None)
    assert data.backbone_s > 0
