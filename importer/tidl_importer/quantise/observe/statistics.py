"""What the float graph does on the samples, gathered in bounded memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.base import MAX_MAGNITUDE
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.ir.routing import routed_from
from tidl_importer.progress import Progress
from tidl_proto.errors import InputError
from tidl_runtime.arrays import floats
from tidl_runtime.windows import channels_last
from tidl_sim import parallel
from tidl_sim.fixed import Array

FrameReader = Callable[[Sequence[int]], list[Array]]

# Ranges depend only on the frames that go farthest, so no more than these are remembered.
KEPT_EXTREMES = 64
# What the largest tensor may take on all the studied frames. Past 128 frames there is little to
# gain, so more are studied only while they are cheap.
_STUDIED_BYTES, _CHEAP_BYTES = 80 << 20, 8 << 20
_STUDIED_FRAMES = (128, 1024)
# The sampled values of all layers together: 384 MiB of float32.
_ROW_VALUES = 96 << 20
# Rows that pin down a layer's covariance, for each weight of an output and in all.
_ROWS_PER_WEIGHT = 16
_ROWS = (4096, 16384)
# About 2% of the fewest rows, which is more than a range would ever clip.
_TAIL_ROWS = 96


def spread(total: int, most: int) -> list[int]:
    """Up to `most` indexes, evenly spaced."""
    count = min(total, most)
    return [index * total // count for index in range(count)]


def margin(frames: int) -> float:
    """How far new frames may outdo these: twice for one frame, and 4% more for 64."""
    return float(1 + frames**-0.75)


def studied_count(largest_tensor: int) -> int:
    """How many frames to keep sampled values of, and to fit the layers on."""
    worthwhile = int(np.clip(_CHEAP_BYTES // largest_tensor, *_STUDIED_FRAMES))
    return min(max(_STUDIED_BYTES // largest_tensor, 8), worthwhile)


@dataclass(frozen=True)
class Split:
    """The frames that layers are fitted on. All the others count toward the ranges."""

    total: int
    fitting: list[int]
    held_out: list[int]

    @classmethod
    def of(cls, total: int, largest_tensor: int) -> "Split":
        studied = spread(total, studied_count(largest_tensor))
        return cls(total, [f for i, f in enumerate(studied) if i % 4 != 3], studied[3::4])

    @property
    def studied(self) -> list[int]:
        return self.fitting + self.held_out


@dataclass
class Observed:
    """One node's values before its activation."""

    node: Node
    # Studied frames x some places on the map (x channels).
    places: Array
    rows: Array
    # Each channel's highest values, one from each of the frames that go highest; and the lowest,
    # leaving out what a ReLU after a sum takes away, and where a curve is flat.
    highs: Array
    lows: Array
    # How many distinct frames those come from.
    frames: int
    # Each channel's highest and lowest value on the spare frames. It has no rows if there are none.
    spare: Array
    # Its readers cannot tell apart the values beyond these.
    limits: tuple[float, float]

    @property
    def activation(self) -> ops.Activation:
        op = self.node.op
        return op.activation if isinstance(op, ops.Rescaled) else ops.Activation.NONE

    @cached_property
    def mean(self) -> Array:
        return np.asarray(self.rows.mean(axis=(0, 1), dtype=np.float64))

    @cached_property
    def deviation(self) -> Array:
        return self._spread(self.rows)

    @cached_property
    def variance_after(self) -> Array:
        return self._spread(self.activated(self.rows)) ** 2

    @cached_property
    def tails(self) -> Array:
        """Each channel's highest sampled values, and then its lowest: rows x channels."""
        ordered = np.sort(self.rows.reshape(-1, self.node.channels).T.copy(), axis=1).T
        count = min(_TAIL_ROWS, ceil(len(ordered) / 2))
        tails = np.concatenate([ordered[-count:], ordered[:count]])
        return np.asarray(tails.clip(floats(self.lows[0]), self.limits[1]))

    @property
    def row_count(self) -> int:
        return int(self.rows[..., 0].size)

    @cached_property
    def activity(self) -> Array:
        """The mean squared slope of the activation."""
        op = self.node.op
        if isinstance(op, ops.Affine) and op.slopes is not None:
            squared = 1 + (op.slopes**2 - 1) * (self.rows < 0).mean(axis=(0, 1))
            return np.asarray(np.maximum(squared, 1 / (1 + self.row_count)))
        if self.activation is ops.Activation.NONE:
            return np.ones(self.node.channels)
        floor = 0.02 + 1 / (1 + self.row_count)  # a channel not seen to fire still may
        return np.asarray((self.activated(self.rows) == self.rows).mean(axis=(0, 1)) + floor)

    @cached_property
    def mean_when_passed(self) -> Array | None:
        """The mean of the values that a ReLU leaves as they are."""
        if self.activation is ops.Activation.NONE:
            return None
        rows = self.rows.reshape(-1, self.node.channels)
        passed = self.activated(rows) == rows
        return np.asarray(np.einsum("ij,ij->j", rows, passed) / passed.sum(axis=0).clip(1))

    def activated(self, values: Array) -> Array:
        op = self.node.op
        if isinstance(op, ops.Affine) and op.slopes is not None:
            return np.where(values < 0, values * op.slopes, values)
        return self.activation.apply(values.copy())

    def _spread(self, rows: Array) -> Array:
        """With few rows, the spread across the channels stands in for that of each."""
        flat = rows.reshape(-1, rows.shape[-1])
        centred = flat - flat.mean(axis=0)
        squares = np.einsum("ij,ij->j", centred, centred).astype(np.float64)
        prior = np.square(flat[:64], dtype=np.float64).mean()
        return np.asarray(np.sqrt((squares + prior) / len(flat)))


@dataclass
class Statistics:
    split: Split
    everything: dict[Node, Observed]
    without_held_out: dict[Node, Observed]


def is_rounded(node: Node) -> bool:
    """Whether the node makes new bytes, and does not pass on its input's."""
    return isinstance(node.op, ops.Rescaled) and routed_from(node) is None


def unpooled_shape(node: Node) -> ops.Shape:
    return node.op.unpooled_shape(node.input.shape) if isinstance(node.op, ops.Conv) else node.shape


def is_rectified_addend(node: Node, graph: Graph) -> bool:
    """Whether a sum and its ReLU are all that read it, so that its lowest values do not count."""
    if not isinstance(node.op, ops.Conv) or node.op.pool or node in graph.output_nodes:
        return False
    user, *others = graph.users[node]
    summed = isinstance(user.op, ops.Eltwise) and user.op.combine is ops.Combine.SUM
    return summed and not others and node.signed and not user.signed


def values_read(node: Node, graph: Graph) -> tuple[float, float]:
    """The values beyond which its readers, if all are curves, cannot tell values apart."""
    has_slopes = isinstance(node.op, ops.Affine) and node.op.slopes is not None
    if not node.inputs or not node.signed or has_slopes:  # a PReLU is observed before its slopes
        return -np.inf, np.inf
    spans = [output.limits for output in graph.outputs if output.node is node]
    for user in graph.users[node]:
        if isinstance(user.op, ops.Curve):
            spans.append((user.op.flat_below, np.inf))
        elif isinstance(user.op, ops.Slice | ops.Concat):
            spans.append(values_read(user, graph))
        else:
            return -np.inf, np.inf
    return min(low for low, _ in spans), max(high for _, high in spans)


def observe(
    graph: Graph, read: FrameReader, total: int, distinct: int, spare: int, progress: Progress
) -> Statistics:
    """Run the float graph on `total` frames, which hold `distinct` different scenes.

    The `spare` frames after them are near copies: they can widen a range, and count for no more.
    """
    split = Split.of(total, max(node.size for node in graph.nodes))
    nodes = [node for node in graph.nodes if is_rounded(node) or isinstance(node.op, ops.Input)]
    slot = {frame: index for index, frame in enumerate(split.studied)}
    places = {node: _places(node, len(slot), _ROW_VALUES // len(nodes)) for node in nodes}
    rows = {node: np.empty((*places[node].shape, node.channels), np.float32) for node in nodes}
    addends = {node for node in nodes if is_rectified_addend(node, graph)}

    def extremes(frames: Sequence[int]) -> dict[Node, Array]:
        found, waiting = {}, {}

        def look(node: Node, x: Array) -> None:
            if node in rows:
                x = channels_last(x) if x.ndim == 4 else x[:, None, None]
                found[node] = np.stack([x.max(axis=1).max(axis=1), -x.min(axis=1).min(axis=1)])
                if node in addends:
                    waiting[node] = x
                for addend in addends.intersection(node.inputs):
                    counted = waiting.pop(addend) - np.minimum(x, 0)
                    lowest = np.minimum(counted.min(axis=1).min(axis=1), 0)
                    found[addend][1] = np.minimum(found[addend][1], -lowest)
                if frames[0] in slot:
                    slots = [slot[frame] for frame in frames]
                    where = np.divmod(places[node][slots], x.shape[2])
                    rows[node][slots] = x[np.arange(len(x))[:, None], *where]

        for node, x in graph.walk(read(frames), look):
            if isinstance(node.op, ops.Input):
                look(node, x)
        return found

    size = parallel.batch_size(max(node.size for node in graph.nodes))
    none = {node: np.empty((2, 0, node.channels), np.float32) for node in nodes}

    def gather(kept: dict[Node, Array], *groups: Sequence[int]) -> dict[Node, Array]:
        """For each node, the highs and the negated lows of the frames that go farthest."""
        kept = dict(kept)
        batches = [batch for group in groups for batch in parallel.in_batches(group, size)]
        for batch, found in zip(batches, parallel.ordered_map(extremes, batches), strict=True):
            for node in nodes:
                kept[node] = np.concatenate([kept[node], _finite(node, found[node])], axis=1)
                if kept[node].shape[1] > 2 * KEPT_EXTREMES:
                    kept[node] = _largest(kept[node])
            advance(len(batch))
        return {node: _largest(values) for node, values in kept.items()}

    def observed(kept: dict[Node, Array], studied: int, frames: int) -> dict[Node, Observed]:
        result = {}
        for node in nodes:
            highs, negated = kept[node].astype(np.float64)
            known = places[node][:studied], rows[node][:studied]
            bounds = np.concatenate([of_spare[node][0, :1], -of_spare[node][1, :1]])
            limits = values_read(node, graph)
            highs, lows, bounds = (x.clip(*limits) for x in (highs, -negated, bounds))
            result[node] = Observed(node, *known, highs, lows, frames, bounds, limits)
        return result

    with progress("Running the float model", total + spare) as advance:
        of_spare = gather(none, range(total, total + spare))
        of_fitting = gather(none, split.fitting, [x for x in range(total) if x not in slot])
        of_all = gather(of_fitting, split.held_out)
    distinct_fitting = ceil(distinct * (total - len(split.held_out)) / total)
    return Statistics(
        split,
        observed(of_all, len(slot), distinct),
        observed(of_fitting, len(split.fitting), distinct_fitting),
    )


def _largest(extremes: Array) -> Array:
    return np.sort(extremes, axis=1)[:, ::-1][:, :KEPT_EXTREMES]


def _finite(node: Node, values: Array) -> Array:
    if not (np.abs(values) < MAX_MAGNITUDE).all():
        raise InputError(
            node.sources[0],
            "overflows in float on these samples",
            "check the model's weights, and inMean and inScale",
        )
    return values


def _places(node: Node, frames: int, budget: int) -> Array:
    """For each frame, the same number of places on the map, spread evenly from a seeded start."""
    area = int(np.prod(unpooled_shape(node)[1:]))
    depth = node.op.weights[0].size if isinstance(node.op, ops.Weighted) else 1
    wanted = min(np.clip(_ROWS_PER_WEIGHT * depth, *_ROWS), max(budget // node.channels, 1024))
    count = min(area, ceil(wanted / frames))
    jitter = np.random.default_rng(area).random((frames, count))
    if count == area:
        jitter[:] = 0
    return np.asarray((np.arange(count) + jitter) * area / count, int)
