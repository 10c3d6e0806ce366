import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest

from fclkit.data.backbones import cache
from fclkit.data.images import Images, decode


@dataclass
class CountingNetwork:
    description: dict = field(default_factory=lambda: {"checkpoint": "a", "preprocessing": "a"})
    name: str = "counting"
    seen: int = 0
    stops_at: int = -1

    def extract(self, items, blocks):
        if self.seen == self.stops_at:
            raise KeyboardInterrupt
        self.seen += len(items)
        time.sleep(0.01)  # lets a second thread run
        x = np.stack([decode(item).ravel() for item in items])
        return {"pooled": x, "blocks": -x} if blocks else {"pooled": x}


@pytest.fixture
def images(tmp_path, write_images):
    names = [f"{label}/{i}.png" for label in "abc" for i in range(2)]
    write_images(tmp_path / "data", *names)
    return Images([tmp_path / "data" / name for name in names], np.repeat(list("abc"), 2))


def extracted(images, blocks=False, **options):
    """How many images the network saw, once the features are known to be right."""
    network = CountingNetwork(**options)
    batches = list(cache.features(images, network, network.description, blocks))
    right = np.stack([decode(item).ravel() for item in images.items])
    assert np.array_equal(np.vstack([batch.x for batch in batches]), right)
    assert not blocks or np.array_equal(np.vstack([batch.blocks for batch in batches]), -right)
    return network.seen


def test_features_are_known_by_content_not_by_place(images, tmp_path, write_images):
    assert (extracted(images), extracted(images)) == (6, 0)
    moved = shutil.copytree(tmp_path / "data", tmp_path / "moved")
    assert extracted(Images(sorted(moved.glob("*/*")), images.labels)) == 0
    write_images(tmp_path / "data", "b/0.png")
    assert extracted(images) == 2


@pytest.mark.parametrize("key", ["checkpoint", "preprocessing"])
def test_another_network_extracts_again(images, key):
    extracted(images)
    assert extracted(images, description=CountingNetwork().description | {key: "b"}) == 6


def test_a_cached_run_reports_the_time_that_extraction_took(images):
    first, second = (
        [b.seconds for b in cache.features(images, CountingNetwork(), {})] for _ in "12"
    )
    assert first == second
    assert min(first) > 0


def test_blocks_are_kept_apart_and_cover_the_pooled_features(images, empty_cache):
    assert (extracted(images, blocks=True), extracted(images, blocks=True)) == (6, 0)
    for path in empty_cache.rglob("*.blocks.*"):
        path.unlink()
    assert (extracted(images), extracted(images, blocks=True)) == (0, 6)


def test_an_interrupted_extraction_resumes(images):
    with pytest.raises(KeyboardInterrupt):
        extracted(images, stops_at=4)
    assert extracted(images) == 2


def test_two_runs_at_once_extract_once(images):
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(extracted, [images, images])) == 6


DAMAGES = {
    "emptied": lambda content, other: b"",
    "cut": lambda content, other: content[:-9],
    "flipped": lambda content, other: content[:-99] + bytes([content[-99] ^ 1]) + content[-98:],
    "retyped": lambda content, other: content.replace(b"F32", b"I32"),
    "renamed": lambda content, other: content.replace(b'"x"', b'"y"'),
    "swapped": lambda content, other: other,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_rebuilt(images, empty_cache, damage):
    extracted(images)
    entry, other, _ = empty_cache.rglob("*.safetensors")
    entry.write_bytes(DAMAGES[damage](entry.read_bytes(), other.read_bytes()))
    assert (extracted(images), extracted(images)) == (2, 0)
