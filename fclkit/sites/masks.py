"""Masks that cancel in a total (Bonawitz et al., 2017, without their recovery from dropouts).

Each pair of sites agrees a key by X25519 and HKDF, and expands it with ChaCha20. One of the two
adds that stream to its numbers and the other subtracts it, modulo 2 to the number of their bits.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

CHUNK = 4096  # numbers at a time, which stay in the processor's cache
DIGIT = 32  # bits. Digits are added in int64, so their carries can wait.


class FixedPoint(NamedTuple):
    """Multiples of `step`, as signed integers of so many 64-bit words, the lowest first."""

    words: int
    step: float  # a power of two

    @property
    def largest(self) -> float:
        return 2.0 ** (64 * self.words - 1) * self.step

    def encode(self, values: np.ndarray) -> np.ndarray:
        """(numbers, words) of uint64."""
        left = np.rint(values / self.step)
        digits = np.empty((len(values), 2 * self.words), np.int64)
        for at in reversed(range(2 * self.words)):
            digits[:, at] = digit = np.trunc(left / 2.0 ** (DIGIT * at))
            left -= digit * 2.0 ** (DIGIT * at)
        return _words(digits)

    def decode(self, words: np.ndarray) -> np.ndarray:
        signs = np.where(words[:, -1] >> 63, -1, 1)
        sizes = _words(_digits(words) * signs[:, None]).view("<u4")
        total = sum(digit * 2.0 ** (DIGIT * at) for at, digit in enumerate(sizes.T))
        return signs * total * self.step


def new_secret() -> bytes:
    return X25519PrivateKey.generate().private_bytes_raw()


def public_key(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def masked(words: np.ndarray, secret: bytes, keys: Sequence[bytes], context: bytes) -> np.ndarray:
    """`keys` are the public keys of all sites, and `context` binds the masks to their round."""
    own = public_key(secret)
    streams = [(own < key, _stream(secret, key, context)) for key in keys if key != own]
    result = np.empty_like(words)
    for at in range(0, len(words), CHUNK):
        digits = _digits(words[at : at + CHUNK])
        zeros = bytes(4 * digits.size)
        for is_first, stream in streams:
            mask = np.frombuffer(stream.update(zeros), "<u4").reshape(digits.shape)
            (np.add if is_first else np.subtract)(digits, mask, out=digits)
        result[at : at + CHUNK] = _words(digits)
    return result


def total(parts: Iterable[np.ndarray]) -> np.ndarray:
    """The sum of all sites' words, of which only one site's are in memory at a time."""
    parts = iter(parts)
    digits = _digits(next(parts))
    for words in parts:
        digits += words.view("<u4")
    return _words(digits)


def _stream(secret: bytes, other: bytes, context: bytes) -> CipherContext:
    shared = X25519PrivateKey.from_private_bytes(secret).exchange(
        X25519PublicKey.from_public_bytes(other)
    )
    pair = b"".join(sorted([public_key(secret), other]))
    key = HKDF(SHA256(), length=32, salt=None, info=b"fclkit mask" + pair + context).derive(shared)
    return Cipher(ChaCha20(key, bytes(16)), mode=None).encryptor()  # the key makes one stream only


def _digits(words: np.ndarray) -> np.ndarray:
    return words.view("<u4").astype(np.int64)


def _words(digits: np.ndarray) -> np.ndarray:
    """Carries in place. What passes the last digit is dropped, which is the modulus."""
    for at in range(digits.shape[1] - 1):
        digits[:, at + 1] += digits[:, at] >> DIGIT
    return digits.astype("<u4").view("<u8")
