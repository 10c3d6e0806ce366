"""SHA-256 of plain values, bytes and arrays. Stored files rest on these: do not change them."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any


def sha256(chunks: Iterable[bytes | memoryview]) -> bytes:
    """The hash of the chunks, as if they were joined."""
    running = hashlib.sha256()
    for chunk in chunks:
        running.update(chunk)
    return running.digest()


def digest(value: Any) -> str:
    """The hash of what JSON can hold, in hexadecimal."""
    return sha256([json.dumps(value, sort_keys=True, default=str).encode()]).hex()


def array_digest(*arrays: Any) -> str:
    """The hash of NumPy arrays' types, shapes and bytes, in hexadecimal."""
    parts = ((f"{a.dtype.str}{a.shape}".encode(), a.ravel().view("u1").data) for a in arrays)
    return sha256(chunk for pair in parts for chunk in pair).hex()
