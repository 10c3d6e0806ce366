"""One CPU thread for work whose products are too small to share between cores."""

import ctypes
import sys
from contextlib import suppress

import torch


def restore_threads(threads: int) -> None:
    """Undo what `torch.set_num_threads` did to the whole process."""
    torch.set_num_threads(threads)  # torch gives the last count to every new thread
    # It also turns off MKL's dynamic threading, without which a later batched `linalg.inv` or
    # `solve` hangs (pytorch/pytorch 141358). Torch has no call that turns it on again.
    if torch.backends.mkl.is_available() and sys.platform == "linux":
        with suppress(OSError, AttributeError):  # a build that hides the symbol
            mkl = ctypes.CDLL(torch._C.__file__)
            mkl.MKL_Set_Dynamic(1)
            mkl.MKL_Set_Num_Threads_Local(0)
