"""Finds the images that look nearly the same, by the Hamming distance between their perceptual hashes."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Rows = NDArray[np.intp]
Phashes = NDArray[np.uint64]

BITS = 64
ALIKE = 16
"""The most bits by which two images differ if they show one scene, given that their names are consecutive."""
_FARTHEST = 18
_FALSE_PER_IMAGE, _FALSE_PER_PAIR = 1e-3, 0.03
_NEAREST = 8
_ROUNDS = 12
_COMPARISONS_PER_ROUND = 400_000
_ROW_BITS = 32
_NO_PAIR = np.iinfo(np.int64).max


class Pairs(NamedTuple):
    first: Rows
    second: Rows
    distances: NDArray[np.integer[Any]]


def distances_between(first: Phashes, second: Phashes) -> NDArray[np.uint8]:
    """A blank image, whose hash is 0, is like no other."""
    return np.where((first == 0) | (second == 0), np.uint8(BITS), np.bitwise_count(first ^ second))


def near_pairs(phashes: Phashes) -> Pairs:
    """Each image with its nearest few, among those too near for chance. Equal hashes are paired with their first."""
    distinct, firsts, inverse = np.unique(phashes, return_index=True, return_inverse=True)
    repeats = np.flatnonzero((firsts[inverse] != np.arange(len(phashes))) & (phashes != 0))
    nearest = _nearest(distinct)
    rows, columns = np.nonzero(nearest != _NO_PAIR)
    distances, others = np.divmod(nearest[rows, columns], 1 << _ROW_BITS)
    near = distances <= radius(len(distinct), distances)
    rows, others, distances = rows[near], others[near], distances[near]
    return Pairs(
        np.concatenate([repeats, firsts[rows]]),
        np.concatenate([firsts[inverse[repeats]], firsts[others]]),
        np.concatenate([np.zeros_like(repeats), distances]),
    )


def radius(images: int, distances: ArrayLike = ()) -> int:
    """The widest within which chance explains hardly a pair, or hardly any of those found at `distances`."""
    by_chance = images**2 * np.cumsum([math.comb(BITS, bits) / 2**BITS for bits in range(_FARTHEST + 1)])
    found = np.bincount(np.asarray(distances, np.int64), minlength=_FARTHEST + 1).cumsum()
    return int(
        np.flatnonzero(by_chance <= np.maximum(_FALSE_PER_IMAGE * images, _FALSE_PER_PAIR * found)).max(initial=0)
    )


def _nearest(phashes: Phashes) -> NDArray[np.int64]:
    """(n, _NEAREST) a distance above `_ROW_BITS` bits of a row, or `_NO_PAIR`.

    Hashes that share most bits lie close together in some of the orders that shuffled bits give (Charikar, 2002).
    """
    count = len(phashes)
    window = min(count, max(4, _COMPARISONS_PER_ROUND // max(1, count)))
    bits = np.unpackbits(phashes.view(np.uint8).reshape(-1, 8), axis=1)
    nearest = np.full((count, _NEAREST), _NO_PAIR)
    shuffler = np.random.RandomState(0)  # Unlike a Generator's, its sequence is the same in every NumPy.
    for _ in range(1 if window == count else _ROUNDS):
        order = np.argsort(np.packbits(bits.take(shuffler.permutation(BITS), axis=1)).view(np.uint64))
        ordered, found = phashes[order], np.full((count, 2 * window), _NO_PAIR)
        for step in range(1, window + 1):
            distances = distances_between(ordered[:-step], ordered[step:])
            near = np.flatnonzero(distances <= _FARTHEST)
            first, second, high = order[near], order[near + step], distances[near].astype(np.int64) << _ROW_BITS
            found[first, step - 1], found[second, -step] = high | second, high | first
        rows = np.flatnonzero((found != _NO_PAIR).any(axis=1))
        both = np.sort(np.hstack([nearest[rows], found[rows]]))
        both[:, 1:][both[:, 1:] == both[:, :-1]] = _NO_PAIR
        nearest[rows] = np.sort(both)[:, :_NEAREST]
    return nearest
