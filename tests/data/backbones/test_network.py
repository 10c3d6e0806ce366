import copy
import zipfile

import numpy as np
import pytest
import torch
from torch.nn.functional import adaptive_avg_pool2d, interpolate

import fclkit
from fclkit import FclkitError
from fclkit.data.backbones.network import Network

PIXELS = np.random.default_rng(0).integers(256, size=(2, 20, 30, 3), dtype=np.uint8)


def headless(model):
    model.reset_classifier(0)
    return model


def prepared(config):
    x = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255
    x = interpolate(x, config["input_size"][1:], mode="bilinear", align_corners=False)
    mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
    return (x - mean) / std


def assert_close(ours, plain):
    assert np.abs(ours - np.asarray(plain)).max() <= 1e-5 * np.abs(np.asarray(plain)).max()


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_vit"])
def test_features_are_the_plain_models(random_model, name):
    model = headless(random_model(name))
    expected = model(prepared(model.pretrained_cfg))
    network = Network(model, name, "cpu")
    assert_close(network.extract(list(PIXELS))["pooled"], expected)
    assert bool(network.block_widths) == (name == "test_vit")


def test_blocks_are_the_plain_vits(random_model):
    model = headless(random_model("test_vit"))
    x = prepared(model.pretrained_cfg)
    [patches] = model.forward_intermediates(x, [3], intermediates_only=True)  # the fourth of six
    expected = torch.cat([model(x), patches.mean((2, 3))], dim=1)
    network = Network(model, "test_vit", "cpu")
    assert_close(network.extract(list(PIXELS), blocks=True)["blocks"], expected)
    assert network.block_widths == {"class": 64, "patches": 64}


def test_blocks_are_the_plain_resnets(random_model):
    model = headless(random_model("resnet18"))
    x = model.layer1(model.maxpool(model.bn1(model.conv1(prepared(model.pretrained_cfg))).relu()))
    outputs = [x := block(x) for block in (*model.layer2, *model.layer3, *model.layer4)]
    expected = [out.mean((2, 3)) for out in outputs]
    expected += [adaptive_avg_pool2d(out, 2).flatten(1) for out in outputs[3:5]]

    network = Network(model, "resnet18", "cpu")
    made = network.extract(list(PIXELS), blocks=True)
    assert_close(made["pooled"], expected[5])
    assert_close(made["blocks"], torch.cat(expected, dim=1))
    assert list(network.block_widths) == ["2a", "2b", "3a", "3b", "4a", "4b", "3b-2x2", "4a-2x2"]
    assert list(network.block_widths.values()) == [block.shape[1] for block in expected]


@pytest.mark.parametrize("size", [32, 65])
def test_blocks_of_any_size_need_no_adaptive_pooling_that_mps_refuses(
    random_model, monkeypatch, size
):
    model, outputs = headless(random_model("resnet18")), []
    model.layer4[0].register_forward_hook(lambda _module, _input, out: outputs.append(out.clone()))
    pool = torch._C._nn.adaptive_avg_pool2d

    def as_on_mps(x, side):
        assert not np.mod(x.shape[2:], side).any()
        return pool(x, side)

    with monkeypatch.context() as patch:
        patch.setattr(torch._C._nn, "adaptive_avg_pool2d", as_on_mps)
        made = Network(model, "resnet18", "cpu", size=size).extract(list(PIXELS), blocks=True)
    assert_close(made["blocks"][:, -2048:], adaptive_avg_pool2d(outputs[0], 2).flatten(1))


def test_features_that_are_not_finite_are_refused(random_model):
    model = headless(random_model("test_resnet"))
    model.bn1.bias[0] = torch.nan
    with pytest.raises(FclkitError, match="not finite"):
        Network(model, "broken", "cpu").extract(list(PIXELS))


def test_resnet18_gives_the_reference_features(real_data, tmp_path):
    reference = np.load(real_data("cifar100-resnet18.npz"))
    with zipfile.ZipFile(real_data("cifar100-sample.zip")) as archive:
        names = [name for name in archive.namelist() if name.split("/")[1] in ("apple", "train")]
        archive.extractall(tmp_path, names)
    try:
        data = fclkit.load(tmp_path, blocks=True)
    except FclkitError as error:
        if "Could not get the weights" not in str(error):
            raise
        pytest.skip("needs the weights of resnet18")
    assert (data.backbone, data.train_blocks.shape) == ("resnet18.a1_in1k", (24, 4864))
    for part, count in (("train", 12), ("test", 4)):
        x, labels = reference[f"{part}_x"], reference["classes"][reference[f"{part}_y"]]
        expected = np.vstack([x[labels == name][:count] for name in ("apple", "train")])
        # The reference is rounded to float16.
        assert np.allclose(getattr(data, f"{part}_x"), expected, rtol=2**-11, atol=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["resnet18", "test_vit"])
def test_cuda_gives_the_cpus_features(random_model, name):
    model = headless(random_model(name))
    cpu, cuda = (Network(copy.deepcopy(model), name, device) for device in ("cpu", "cuda"))
    assert cpu.description == cuda.description
    expected = cpu.extract(list(PIXELS), blocks=True)
    for kind, x in cuda.extract(list(PIXELS), blocks=True).items():
        assert np.abs(x - expected[kind]).max() <= 1e-4 * np.abs(expected[kind]).max()
