"""The distinct content of the samples, which is all that the rest of the quantiser counts.

Margins, damping and held-out checks all grow bolder with the number of frames, so copies of one
scene must count once. Frames are compared as the model sees them: by the mean of each channel of
each layer, which noise, a pan, a mirror or a change of light hardly moves.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from tidl_importer.ir.graph import Graph
from tidl_importer.progress import Progress
from tidl_importer.quantise.observe.statistics import (
    FrameReader,
    is_rounded,
    margin,
    spread,
    studied_count,
)
from tidl_importer.quantise.observe.variants import variant
from tidl_importer.quantise.observe.widening import Widening
from tidl_sim import parallel
from tidl_sim.fixed import Array

# Two frames show one kind of thing if their squared distance is under this share of that from new
# content to the nearest sample. Crops of one picture mostly are, and other pictures mostly are not.
_SAME_KIND = 0.7
# They show one scene if that distance is under this share of the usual distance between two kinds.
_SAME_SCENE = 0.2
# Signatures closer than this differ only by float rounding.
_LEAST_CHANGE = 1e-9
# Enough frames for the input's percentiles, and enough disguises for a median.
_RANGE_FRAMES, _STRANGERS = 32, 8
# A layer with fewer channels than this says less about a frame, and counts for less.
_TELLING_CHANNELS = 16
# One scene in this many is not widened, so that the net stays good on input like the samples.
_UNWIDENED = 3
# Variants fill fewer scenes up to this many frames: 3 dB better for a MobileNet from one picture.
_LEAST_FRAMES = 8
# They say little about how far values can go: one scene and its variants count as this many.
_ONE_WITH_VARIANTS = 2


@dataclass(frozen=True)
class Content:
    """Its frames are the scenes, then variants of them, then spare ones that only widen ranges."""

    samples: FrameReader
    widenings: list[Widening]
    # Indexes of samples.
    scenes: list[int]
    spare: list[int]

    @property
    def count(self) -> int:
        """The frames to fit on or hold out."""
        return max(len(self.scenes), _LEAST_FRAMES)

    @property
    def distinct(self) -> int:
        """How many frames of new content those are worth."""
        return max(len(self.scenes), _ONE_WITH_VARIANTS)

    def read(self, frames: Sequence[int]) -> list[Array]:
        order = [*islice(cycle(self.scenes), self.count), *self.spare]
        inputs = [x.copy() for x in self.samples([order[frame] for frame in frames])]
        for position, frame in enumerate(frames):
            for x, widening in zip(inputs, self.widenings, strict=True):
                if len(self.scenes) <= frame < self.count:
                    x[position] = variant(widening.apply(x[position], seed=frame), seed=frame)
                elif _is_widened(frame, len(self.scenes)):
                    x[position] = widening.apply(x[position], seed=frame)
        return inputs


def _is_widened(frame: int, scenes: int) -> bool:
    return frame < scenes and frame % _UNWIDENED != _UNWIDENED - 1


def distinct_content(graph: Graph, read: FrameReader, total: int, progress: Progress) -> Content:
    with parallel.single_threaded_blas():
        scenes = _scenes(graph, read, total, progress) if total > 1 else [0]
    some = read([scenes[index] for index in spread(len(scenes), _RANGE_FRAMES)])
    widenings = [Widening.of(x, margin(len(scenes))) for x in some]
    changed = any(widening.is_needed for widening in widenings)
    kept = {x for i, x in enumerate(scenes) if not (changed and _is_widened(i, len(scenes)))}
    return Content(read, widenings, scenes, [x for x in range(total) if x not in kept])


def _scenes(graph: Graph, read: FrameReader, total: int, progress: Progress) -> list[int]:
    """One sample of each scene."""
    largest = max(node.size for node in graph.nodes)
    candidates = spread(total, max(2 * studied_count(largest), _RANGE_FRAMES))
    batches, parts = parallel.in_batches(candidates, parallel.batch_size(largest)), []
    with progress("Looking for copies among the samples", len(candidates)) as advance:
        for part in parallel.ordered_map(lambda batch: _signatures(graph, read(batch)), batches):
            parts.append(part)
            advance(len(part))
    signatures = np.concatenate(parts)
    # The samples may all be alike, so the yardstick comes from some of them in disguise.
    originals = spread(total, _STRANGERS)
    strangers = parallel.ordered_map(
        lambda n: _signatures(graph, [_disguised(x, n) for x in read([originals[n % total]])]),
        range(_STRANGERS),
    )
    new_content = np.median(_distances(np.concatenate(list(strangers)), signatures).min(axis=1))
    chosen = _representatives(_distances(signatures, signatures) / max(new_content, _LEAST_CHANGE))
    return [candidates[index] for index in sorted(chosen)]


def _signatures(graph: Graph, inputs: list[Array]) -> Array:
    """Frames x all layers' channels: each channel's mean, relative to the size of its layer."""
    parts = [np.zeros((len(inputs[0]), 1), np.float32)]
    for node, x in graph.walk(inputs):
        if is_rounded(node):
            maps = x.reshape(len(x), node.channels, -1)
            means = maps.mean(axis=2, dtype=np.float32)
            size = np.sqrt(np.einsum("ncp,ncp->n", maps, maps) / maps.shape[2]) + 1e-30
            parts.append(means / size[:, None] * min(node.channels / _TELLING_CHANNELS, 1) ** 0.5)
    # A model that overflows is reported when it is observed.
    return np.nan_to_num(np.concatenate(parts, axis=1), posinf=0, neginf=0)


def _distances(first: Array, second: Array) -> Array:
    """Squared, from each of the first signatures to each of the second."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    lengths = np.add.outer(np.square(first).sum(axis=1), np.square(second).sum(axis=1))
    return np.asarray(lengths - 2 * first @ second.T)


def _disguised(frames: Array, variant: int) -> Array:
    """A corner of each frame, enlarged, upside down and with its channels in another order."""
    height, width = frames.shape[2:]
    rows = (np.arange(height) * 2 + variant // 2 % 2 * height) // 3
    columns = (np.arange(width) * 2 + variant // 4 % 2 * width) // 3
    return np.roll(frames[:, :, rows[::-1]][:, :, :, columns], 1 + variant % 2, axis=1)


def _representatives(distances: Array) -> list[int]:
    """Farthest-point sampling (Gonzalez, 1985) from the most typical frame, until copies remain.

    Many scenes of a few kinds say little about other kinds, so the kinds limit the count too.
    """
    chosen = [int(distances.sum(axis=1).argmin())]
    gaps, between_kinds = distances[chosen[0]], list[float]()
    while True:
        gap = float(gaps.max())
        if gap > _SAME_KIND:
            between_kinds.append(gap)
        elif len(chosen) > len(between_kinds) ** 2 or gap < _SAME_SCENE * np.median(between_kinds):
            return chosen
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, distances[chosen[-1]])
