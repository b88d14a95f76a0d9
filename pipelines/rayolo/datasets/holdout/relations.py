"""How a set of images hang together: as frames of a clip, as versions of one picture, or by looking the same."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.holdout.file_names import read_numbering
from rayolo.datasets.holdout.phashes import ALIKE, Pairs, Rows, distances_between, near_pairs, radius
from rayolo.datasets.split import Mask, Split
from yolo_core.errors import InputError

APART = 1 << 20
"""How far the positions of unrelated images are from each other."""
_MOST_VERSIONS = 32  # More images than this under one name and number merely have a common name.
# A series is a clip if this share of its steps are alike, or if they change this many bits on average. Chance gives 32.
_ALIKE_SHARE, _CLIP_CHANGE = 0.3, 25
_MANY_SERIES, _POOLED_LEEWAY = 5, 3  # The steps of many series together are further from chance.
_CUT, _RARE_CUTS = 24, 0.1  # A change of scene in bits, and as a share of a clip's steps.


@dataclass(frozen=True, eq=False)
class Relations:
    groups: Rows
    """(n,) equal for the images that their names, or the user, put together."""
    positions: NDArray[np.int64]
    """(n,) equal for versions of one picture, 1 apart for consecutive frames, and otherwise at least `APART`."""
    pairs: Pairs
    """The images that look nearly the same."""

    @cached_property
    def in_clip(self) -> Mask:
        """(n,) whether an image has a next or a previous frame."""
        return np.isin(self.positions + 1, self.positions) | np.isin(self.positions - 1, self.positions)

    def distances_to(self, others: Mask) -> NDArray[np.int64]:
        """(n,) how many frames each image is from the nearest of `others`."""
        marks = np.concatenate([[-APART], np.sort(self.positions[others]), [self.positions.max() + APART]])
        after = np.searchsorted(marks, self.positions)
        return np.asarray(np.minimum(marks[after] - self.positions, self.positions - marks[after - 1]), np.int64)

    def pairs_between(self, these: Mask, others: Mask) -> Pairs:
        """The pairs with one of `these` first and one of `others` second, nearest first."""
        first, second, distances = self.pairs
        first, second, distances = np.r_[first, second], np.r_[second, first], np.tile(distances, 2)
        across = np.flatnonzero(these[first] & others[second])
        across = across[np.argsort(distances[across], kind="stable")]
        return Pairs(first[across], second[across], distances[across])

    def leaks(self, held_out: Mask, trained: Mask) -> Mask:
        """Which held-out images have the next or previous frame, another version or a near copy in training."""
        leaking = held_out & (self.distances_to(trained) <= 1)
        pairs = self.pairs_between(held_out, trained)
        leaking[pairs.first[pairs.distances <= radius(len(leaking))]] = True
        return leaking


def find_relations(images: Split, longest: float = math.inf, *, if_likely: bool = False) -> Relations:
    """From names and pixels. A clip of more than `longest` frames is divided where its scene changes.

    `if_likely` also takes series for clips that nothing confirms, where to be wrong costs little.
    """
    paths = images.paths()
    series, numbers, named = read_numbering(paths, images.phashes)
    by_path = np.array(sorted(range(len(paths)), key=paths.__getitem__))
    order = by_path[np.lexsort((numbers[by_path], series[by_path]))]
    series, numbers = series[order], numbers[order]
    starts_series = np.diff(series, prepend=-1) != 0
    starts_picture = starts_series | (np.diff(numbers, prepend=0) != 0)
    pictures = np.cumsum(starts_picture) - 1
    crowded = np.bincount(pictures)[pictures] > min(_MOST_VERSIONS, len(order) / 2)
    starts_series |= crowded | np.r_[False, crowded[:-1]]
    firsts = np.flatnonzero(starts_picture | crowded)

    # From here on, an item is a picture, and the step to it from the one before.
    rows, follows, series = order[firsts], ~starts_series[firsts], series[firsts]
    versions = np.diff(firsts, append=len(order))
    changes = distances_between(images.phashes[rows], np.roll(images.phashes[rows], 1))
    alike = follows & (changes <= ALIKE)
    sizes, steps = np.bincount(series, versions, len(named)), np.bincount(series, follows, len(named))
    is_clip = named | (np.bincount(series, alike, len(named)) >= _ALIKE_SHARE * steps)
    is_clip |= np.bincount(series, changes * follows, len(named)) <= _CLIP_CHANGE * steps
    # One numbered series is just how files are named, but many short ones tell where each image is from.
    short = (steps > 0) & (sizes <= len(order) / _MANY_SERIES)
    confirmed = (changes * follows)[short[series]].sum() <= (_CLIP_CHANGE + _POOLED_LEEWAY) * steps[short].sum()
    is_clip |= (if_likely or confirmed) & short & (sizes[short].sum() >= len(order) / 2) & (short.sum() >= _MANY_SERIES)
    in_clip = follows & is_clip[series]
    cuts = in_clip & (changes >= _CUT)
    cuts &= ((sizes > longest) & (np.bincount(series, cuts, len(named)) <= _RARE_CUTS * steps))[series]

    groups, positions = np.empty(len(order), np.intp), np.empty(len(order), np.int64)
    groups[order] = np.repeat(np.cumsum(~in_clip | cuts) - 1, versions)
    positions[order] = np.repeat(np.cumsum(np.where(in_clip, 1, APART)), versions)
    bursts = np.flatnonzero(alike & ~in_clip)
    pairs = zip(near_pairs(images.phashes), (rows[bursts], rows[bursts - 1], changes[bursts]), strict=True)
    return Relations(groups, positions, Pairs._make(map(np.concatenate, pairs)))


def given_relations(images: Split, group_by: str) -> Relations:
    """For `none`, `folder`, or a pattern whose groups, or else whose whole match, name an image's group."""
    keys: list[object] = list(images.hashes.tolist())
    if group_by == "folder":
        keys = [path.rpartition("/")[0] for path in images.paths()]
    elif group_by != "none":
        matches = list(map(re.compile(group_by).search, images.paths()))
        if not any(matches):
            raise InputError(
                f"data.group_by is {group_by!r}, which matches none of the {len(images):,} paths, such as "
                f"{images.path(0)!r}. Give auto, folder, none, or a regular expression such as 'clip[0-9]+'."
            )
        keys = [(match.groups() or match[0]) if match else own for match, own in zip(matches, keys, strict=True)]
    numbers: dict[object, int] = {}
    groups, nothing = np.array([numbers.setdefault(key, len(numbers)) for key in keys]), np.zeros(0, np.intp)
    return Relations(groups, np.arange(len(images)) * APART, Pairs(nothing, nothing, nothing))
