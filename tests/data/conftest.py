import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def write_images():
    """Writes a different random 6 × 4 image at each path below a root, and returns their pixels."""
    generator = np.random.default_rng(0)

    def write(root, *names, mode="RGB"):
        pixels = generator.integers(256, size=(len(names), 4, 6, 3), dtype=np.uint8)
        for name, one in zip(names, pixels, strict=True):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(one).convert(mode).save(root / name)
        return pixels

    return write


@pytest.fixture(scope="session")
def random_model():
    """Builds a timm model without a download, with BatchNorms that do something."""
    import timm
    import torch

    def build(name):
        torch.manual_seed(0)
        model = timm.create_model(name, pretrained=False).eval().requires_grad_(False)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                for tensor in (module.weight, module.running_var):
                    tensor.uniform_(0.5, 1)
                for tensor in (module.bias, module.running_mean):
                    tensor.normal_(0, 0.1)
        return model

    return build


@pytest.fixture(scope="session")
def small_backbone(random_model, tmp_path_factory):
    from safetensors.torch import save_file

    path = tmp_path_factory.mktemp("weights") / "small.safetensors"
    save_file(random_model("test_resnet").state_dict(), path)
    return f"test_resnet:{path}"
