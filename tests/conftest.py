import json

import pytest


@pytest.fixture(scope="session")
def tiny_transformer(tmp_path_factory):
    """Saves a random ViT or DINOv2 for 8 × 8 images, laid out as on the hub, in a new folder."""
    transformers = pytest.importorskip("transformers")
    import torch

    def save(kind="vit", seed=0, blocks=6):
        sizes = {"hidden_size": 16, "num_hidden_layers": blocks, "num_attention_heads": 2}
        sizes |= {"patch_size": 4, "initializer_range": 0.2}
        processor = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4], "size": 8}
        torch.manual_seed(seed)
        if kind == "vit":
            config = transformers.ViTConfig(image_size=8, intermediate_size=32, **sizes)
            model = transformers.ViTForImageClassification(config)
        else:
            model = transformers.Dinov2Model(transformers.Dinov2Config(image_size=20, **sizes))
            processor |= {
                "size": {"shortest_edge": 12},
                "do_center_crop": True,
                "crop_size": {"height": 8, "width": 8},
            }
        folder = tmp_path_factory.mktemp("model") / "tiny"
        model.save_pretrained(folder)
        (folder / "preprocessor_config.json").write_text(json.dumps(processor), encoding="utf-8")
        return folder

    return save
