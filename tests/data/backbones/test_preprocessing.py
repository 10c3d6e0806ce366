import numpy as np
import pytest
import timm
from PIL import Image
from safetensors.torch import save_file
from torchvision import transforms as T

import fclkit
from fclkit import FclkitError
from fclkit.data.backbones.checkpoints import open_network
from fclkit.data.options import Options
from fclkit.data.source import open_source

PHOTO = np.random.default_rng(0).integers(256, size=(300, 420, 3), dtype=np.uint8)


@pytest.fixture
def features(tmp_path, small_backbone):
    def of(pixels, backbone=small_backbone, **options):
        Image.fromarray(pixels).save(tmp_path / "one.png")
        chosen = Options.checked(backbone=backbone, **options)
        return next(open_source(tmp_path / "one.png", chosen, labelled=False).batches()).x[0]

    return of


def plain(model, transform):
    model.reset_classifier(0)
    return model(transform(Image.fromarray(PHOTO))[None])[0].numpy()


def test_fine_texture_becomes_its_average_and_not_noise(features):
    stripes = np.tile(np.uint8([0, 255]), (1500, 750))
    grey = features(np.full_like(stripes, 128))
    errors = [
        np.linalg.norm(features(stripes, **options) - grey)
        for options in ({}, {"preprocessing": "stretch"})
    ]
    assert errors[0] < errors[1] / 10


def test_small_images_get_the_bits_of_stretch(features):
    small = PHOTO[:32, :32]
    assert np.array_equal(features(small), features(small, preprocessing="stretch"))


def test_named_small_images_share_their_cache_with_stretch(small_backbone):
    cut = {"classes": 2, "per_class": 2}
    first = fclkit.load("digits", small_backbone, preprocessing="stretch", **cut)
    assert fclkit.load("digits", small_backbone, **cut).backbone_s == first.backbone_s


def test_checkpoint_is_timms_evaluation_transform(features, random_model):
    model = random_model("test_resnet")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    found = features(PHOTO, preprocessing="checkpoint")
    np.testing.assert_allclose(found, plain(model, transform), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"preprocessing": {"size": 40}}, [T.Resize((40, 40))]),
        ({"preprocessing": {"size": 99}, "size": 40}, [T.Resize((40, 40))]),
        (
            {"preprocessing": {"size": 64, "crop": 56, "interpolation": "bicubic"}},
            [T.Resize(64, T.InterpolationMode.BICUBIC), T.CenterCrop(56)],
        ),
        ({"preprocessing": {"size": 64, "crop": 56}, "size": 28}, [T.Resize(32), T.CenterCrop(28)]),
    ],
)
def test_a_dict_is_torchvisions_pipeline(features, random_model, options, steps):
    own = options["preprocessing"] | {"mean": 0.25, "std": [0.1, 0.2, 0.3]}
    transform = T.Compose([*steps, T.ToTensor(), T.Normalize(0.25, [0.1, 0.2, 0.3])])
    expected = plain(random_model("test_resnet"), transform)
    np.testing.assert_allclose(
        features(PHOTO, **options | {"preprocessing": own}), expected, atol=1e-4
    )


def test_checkpoint_follows_a_transformers_own_processor(tiny_transformer):
    network = open_network(str(tiny_transformer("dinov2")), preprocessing="checkpoint")
    expected = T.Compose([T.Resize(12), T.CenterCrop(8)])(Image.fromarray(PHOTO))
    assert np.array_equal(network.preprocessor.read(PHOTO), expected)


def test_size_fits_a_vit_and_pixels(features, random_model, tmp_path):
    save_file(random_model("test_vit").state_dict(), tmp_path / "vit.safetensors")
    assert features(PHOTO, f"test_vit:{tmp_path / 'vit.safetensors'}", size=32).shape == (64,)
    small = Image.fromarray(PHOTO).resize((6, 6), Image.Resampling.BILINEAR)
    expected = np.asarray(small).transpose(2, 0, 1).ravel() / 255
    np.testing.assert_allclose(features(PHOTO, "pixels", size=6), expected, atol=1 / 255)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"preprocessing": "crop"}, "'stretch'"),
        ({"preprocessing": {"side": 3}}, "no key 'side'"),
        ({"preprocessing": {"size": 8, "crop": 9}}, "no larger"),
        ({"size": 10**5}, "4096"),
    ],
)
def test_wrong_options_are_refused(features, options, words):
    with pytest.raises(FclkitError, match=words):
        features(PHOTO, **options)


def test_images_have_no_columns():
    with pytest.raises(FclkitError, match="no table"):
        fclkit.load("digits", categories="sex")


def test_a_12_bit_camera_is_asked_for_its_depth(features):
    grey = PHOTO[:20, :20, 0]
    deep = np.round(grey / 255 * 4095).astype(np.uint16)
    with pytest.raises(FclkitError, match=r"one\.png.*--bits 12"):
        features(deep)
    np.testing.assert_allclose(features(deep, bits=12), features(grey), atol=1e-3)
    assert not np.allclose(features(deep, bits=16), features(grey), atol=1e-2)
    with pytest.raises(FclkitError, match="between 0 and 1023"):
        features(deep, bits=10)


def test_bfloat16_moves_the_features_a_little_and_is_cached_apart(features):
    exact, rounded = (features(PHOTO, size=32, precision=one) for one in ("float32", "bfloat16"))
    assert rounded.dtype == np.float32
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.05
