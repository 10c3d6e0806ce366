import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fclkit import FclkitError
from fclkit.data.images import CHUNK, Images, decode

COLOUR = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
GREY = COLOUR[..., :1].repeat(3, axis=2)


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    return Image.fromarray(np.rot90(COLOUR)), {"exif": exif}


def palette():
    image = Image.fromarray(np.arange(24, dtype=np.uint8).reshape(4, 6))
    image.putpalette(COLOUR.ravel().tolist())
    return image, {}


FORMS = {
    "plain.png": (lambda: (Image.fromarray(COLOUR), {}), COLOUR),
    "rotated.png": (rotated, COLOUR),
    "palette.png": (palette, COLOUR),
    "alpha.png": (lambda: (Image.fromarray(COLOUR).convert("RGBA"), {}), COLOUR),
    "clear.png": (lambda: (Image.new("RGBA", (6, 4)), {}), np.full_like(COLOUR, 255)),
    "cmyk.tif": (lambda: (Image.fromarray(COLOUR).convert("CMYK"), {}), COLOUR),
    "grey.png": (lambda: (Image.fromarray(GREY[..., 0]), {}), GREY),
    "16-bit.png": (lambda: (Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), {}), GREY),
    "float.tif": (lambda: (Image.fromarray(GREY[..., 0] / np.float32(255)), {}), GREY),
}


@pytest.mark.parametrize("name", FORMS)
def test_an_image_is_read_as_a_viewer_shows_it(tmp_path, name):
    make, expected = FORMS[name]
    image, options = make()
    image.save(tmp_path / name, **options)
    assert np.array_equal(decode(tmp_path / name), expected.transpose(2, 0, 1) / np.float32(255))


@pytest.mark.parametrize("kept", [0, 10, 70])
def test_a_broken_image_is_named(tmp_path, kept):
    path = tmp_path / "cut.png"
    Image.fromarray(COLOUR).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(FclkitError, match=r"cut\.png"):
        decode(path)


def test_floats_of_unknown_range_are_refused(tmp_path):
    Image.new("F", (2, 2), 200.0).save(tmp_path / "depth.tif")
    with pytest.raises(FclkitError, match="not between 0 and 1"):
        decode(tmp_path / "depth.tif")


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 600)), min_size=1, max_size=4))
def test_chunks_cover_every_image_once_in_order(runs):
    labels = np.repeat(*zip(*runs, strict=True))
    rows = list(range(len(labels)))
    chunks = [rows[chunk] for chunk in Images(rows, labels).chunks()]
    assert [row for chunk in chunks for row in chunk] == rows
    assert all(0 < len(chunk) <= CHUNK for chunk in chunks)


def test_dark_16_bit_colour_is_refused_since_its_lower_bits_are_out_of_reach(tmp_path):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    def save(pixels):
        rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
        head = chunk(b"IHDR", struct.pack(">2I5B", 6, 4, 16, 2, 0, 0, 0))
        body = chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
        (tmp_path / "deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + head + body)
        return tmp_path / "deep.png"

    assert np.allclose(decode(save(COLOUR * np.uint16(257))), COLOUR.transpose(2, 0, 1) / 255)
    with pytest.raises(FclkitError, match="16 bits a colour"):
        decode(save(COLOUR * np.uint16(16)))
