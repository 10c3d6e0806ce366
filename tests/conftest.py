import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fclkit import FclkitError
from fclkit.cli import app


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


class Commands:
    """The command line, in this process and in an empty folder."""

    def __call__(self, line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False)

    def ok(self, line):
        result = self(line)
        assert result.exit_code == 0, result.output
        return result

    def refused(self, line, words):
        """It ends in one message, prints no data and changes no file."""
        before = self._files()
        result = CliRunner().invoke(app, line.split())
        with pytest.raises(FclkitError, match=words):
            raise result.exception or AssertionError("it was accepted")
        assert not result.stdout
        assert self._files() == before

    def upload(self, name, table, options=""):
        table.to_csv(f"{name}.csv", index=False)
        return self.ok(f"client {name}.csv --out {name}.up {options}")

    def _files(self):
        return {p: p.read_bytes() for p in Path().iterdir() if p.is_file() and p.suffix != ".lock"}


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Commands()
