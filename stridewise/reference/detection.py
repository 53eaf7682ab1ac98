"""`roi_align` and `nms`. Both round coordinates as ONNX Runtime does, since that decides what is read or kept."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..definitions.roi_align import RoiAlignDetails
from ..primitives.problem import Problem
from .bounds import of_sum
from .pieces import Piece, computes, finite_magnitude

_ROUNDINGS_IN_THE_WEIGHTS = 8


class _Bin(NamedTuple):
    """Along one dim: the pixels that count, and their weights."""

    pixels: np.ndarray
    weights: np.ndarray
    has_zero: bool
    """Whether it has no samples, or one that is off the image or has a pixel of weight 0."""


def _bins(start: np.floating, end: np.floating, *, count: int, size: int, details: RoiAlignDetails) -> Iterator[_Bin]:
    real = type(start)
    width = (end - start if details.half_pixel else np.maximum(end - start, 1)) / real(count)
    samples = details.samples or (max(math.ceil(width), 0) if np.isfinite(width) else 0)
    offsets = (np.arange(samples, dtype=real) + 0.5) * width / real(samples)
    for index in range(count):
        places = start + real(index) * width + offsets
        places = places[(places >= -1) & (places <= size)].clip(0, size - 1)
        first = np.floor(places)
        pixels = np.concatenate([first, first + 1]).astype(np.int64)
        weights = np.concatenate([1 - (places - first), places - first]).astype(float)
        pixels, weights = pixels[weights != 0], weights[weights != 0] / (1 if details.largest else samples)
        yield _Bin(pixels, weights, has_zero=len(pixels) < max(2 * samples, 1))


def _pooled(image: np.ndarray, rows: list[_Bin], columns: list[_Bin], *, largest: bool) -> np.ndarray:
    """Weights are positive, so the largest product can be found one dim at a time too."""

    def along_last(lines: np.ndarray, each: _Bin) -> np.ndarray:
        terms = lines[..., each.pixels] * each.weights
        return terms.max(-1, initial=0 if each.has_zero else -np.inf) if largest else terms.sum(-1)

    narrow = np.stack([along_last(image, each) for each in columns], 1)
    return np.stack([along_last(narrow, each) for each in rows], 1)


def _bound(problem: Problem, image: np.ndarray, rows: list[_Bin], columns: list[_Bin]) -> np.ndarray:
    total = _pooled(finite_magnitude(image), rows, columns, largest=problem.details.largest)
    terms = sum([max([len(each.pixels) for each in bins]) for bins in (rows, columns)])
    return of_sum(total, terms + _ROUNDINGS_IN_THE_WEIGHTS, problem.accumulator)


@computes("roi_align")
def roi_align(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    (x, boxes, images), details, real = inputs, problem.details_as(RoiAlignDetails), problem.accumulator.type
    corners = boxes.astype(real).reshape(-1, 2, 2)[..., ::-1] * real(details.scale) - real(details.half_pixel / 2)
    for number, (starts, ends) in enumerate(corners):
        image, by_dim = x[images[number]], []
        for dim, (start, end, count) in enumerate(zip(starts, ends, problem.dst.shape[2:]), 1):
            bins = list(_bins(start, end, count=count, size=image.shape[dim], details=details))
            read = np.unique(np.concatenate([each.pixels for each in bins]))
            image = image[(slice(None),) * dim + (read,)]
            by_dim.append([each._replace(pixels=read.searchsorted(each.pixels)) for each in bins])
        box = slice(number, number + 1), *[slice(0, size) for size in problem.dst.shape[1:]]
        value = _pooled(image.astype(float), *by_dim, largest=details.largest)
        yield Piece(box, value[None], partial(_bound, problem, image, *by_dim))


def _kept(lows: np.ndarray, highs: np.ndarray, left: np.ndarray, overlap: np.ndarray) -> Iterator[int]:
    """`left` has the indices of the candidates, best first. A box with a NaN overlaps none."""
    areas = (highs - lows).prod(-1)
    while left.size:
        best, left = left[0], left[1:]
        yield best
        shared = (np.minimum(highs[best], highs[left]) - np.maximum(lows[best], lows[left])).clip(0).prod(-1)
        left = left[~(shared / (areas[best] + areas[left] - shared) > overlap)]


@computes("nms")
def nms(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    (boxes, scores, most, overlap, *floor), width = inputs, problem.dst.shape[2]
    first, second = boxes[..., :2], boxes[..., 2:]
    if problem.details.centred:
        lows, highs = first - second / 2, first + second / 2
    else:
        lows, highs = np.minimum(first, second), np.maximum(first, second)
    for image, kind in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[image, kind], kind="stable")
        order = order[scores[image, kind, order] > floor[0]] if floor else order
        kept = list(itertools.islice(_kept(lows[image], highs[image], order, overlap), np.clip(most, 0, width - 1)))
        row = np.full((1, 1, width), -1)
        row[..., : 1 + len(kept)] = len(kept), *kept
        yield Piece((slice(image, image + 1), slice(kind, kind + 1), slice(0, width)), row)
