"""How a list of VAEs is cut into stacks, and where each stack is computed."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

from fclkit._utils.threads import restore_threads
from fclkit.errors import FclkitError
from fclkit.fedae.vae import VAE

Item = TypeVar("Item")
Result = TypeVar("Result")

# Weights in a stack. A CPU wants Adam's four copies of them in cache; a card wants few launches.
CPU_STACK = 2**20
CARD_STACK = 2**25


def in_stacks(
    work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], like: VAE
) -> list[Result]:
    """One result an item, from `work` on slices of `items`, which each stand for a VAE `like`."""
    on_cpu = like.weights.device.type == "cpu"
    size = max(1, (CPU_STACK if on_cpu else CARD_STACK) // like.shape.size)
    stacks = [items[start : start + size] for start in range(0, len(items), size)]
    if not on_cpu:
        return [result for stack in stacks for result in _shrinking(work, stack)]
    # The products are too small to share between cores, so each core takes whole stacks.
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=_prepare_thread)
    try:
        with threadpool_limits(1, "blas"):  # NumPy's
            futures = [pool.submit(_shrinking, work, stack) for stack in stacks]
            return [result for future in futures for result in future.result()]
    finally:
        pool.shutdown(cancel_futures=True)
        restore_threads(threads)


def _prepare_thread() -> None:
    torch.get_num_threads()  # a thread's first call resets its count, so get that done
    torch.set_num_threads(1)
    # Decay drives unused weights to denormal numbers, which are many times slower. The flag
    # belongs to this thread and ends with it.
    torch.set_flush_denormal(True)


def _shrinking(
    work: Callable[[Sequence[Item]], list[Result]], stack: Sequence[Item]
) -> list[Result]:
    try:
        return work(stack)
    except torch.OutOfMemoryError:
        if len(stack) == 1:
            raise FclkitError(
                "The card has no memory left for even one of FedAE's VAEs. Free some, or use "
                "device=cpu."
            ) from None
    # Outside the handler, whose traceback would hold on to the failed stack's tensors.
    half = len(stack) // 2
    return _shrinking(work, stack[:half]) + _shrinking(work, stack[half:])
