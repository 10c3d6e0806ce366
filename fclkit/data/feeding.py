"""Images on their way to a device: decoded ahead in threads, sent as bytes, and resized there."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor

from fclkit._utils import devices
from fclkit.data.images import Item, pixels

MOST_THREADS = 8
VALUES_AT_ONCE = 2**24  # before resizing, which bounds the memory that large photographs take


def batches(
    items: Sequence[Item],
    size: int,
    resize: Callable[[Tensor], Tensor],
    device: torch.device,
    read: Callable[[Item], np.ndarray] = pixels,
) -> Iterator[Tensor]:
    """The images in order, `size` at a time, as (rows, 3, height, width) float32 in [0, 1]."""
    # Only recent versions of torch can antialias on MPS.
    resizes_on = torch.device("cpu") if device.type == "mps" else device
    are_files = any(not isinstance(item, np.ndarray) for item in items)
    decoded = _ahead(read, items) if are_files else map(read, items)
    for _ in range(0, len(items), size):
        parts = [resize(_floats(stack, resizes_on)) for stack in _stacks(islice(decoded, size))]
        yield (torch.cat(parts) if len(parts) > 1 else parts[0]).to(device)


def _ahead(read: Callable[[Item], np.ndarray], items: Sequence[Item]) -> Iterator[np.ndarray]:
    """`map(read, items)`, with threads at work on the next few. Pillow releases the GIL."""
    threads = min(torch.get_num_threads(), MOST_THREADS)
    waiting: deque[Future[np.ndarray]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(read, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _stacks(images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Neighbours of one shape and type, stacked as (rows, height, width, channels)."""
    for (shape, _), alike in groupby(map(np.atleast_3d, images), lambda x: (x.shape, x.dtype)):
        while some := list(islice(alike, max(VALUES_AT_ONCE // (3 * shape[0] * shape[1]), 1))):
            yield np.stack(some)


def _floats(stack: np.ndarray, device: torch.device) -> Tensor:
    """What `images.decode` gives for each image of the stack, computed on the device."""
    x = devices.send(torch.from_numpy(stack), device).expand(-1, -1, -1, 3).contiguous()
    return (x.float().div_(255) if x.dtype == torch.uint8 else x.float()).permute(0, 3, 1, 2)
