"""The simulator against the float model, layer by layer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from tidl_importer.analysis.pairing import Link, Pairing
from tidl_importer.analysis.scores import Classes, Score, scores_for
from tidl_importer.analysis.tally import Difference, Usage
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node, ancestors
from tidl_importer.ir.weighted import per_channel
from tidl_importer.progress import Advance
from tidl_importer.quantise.ties import is_head
from tidl_importer.samples.reading import Batch
from tidl_sim.fixed import Array, Tensor
from tidl_sim.machine import Run

# Below the first, the error is a third of the signal; below the second, a tenth.
FAILING_DB = 10.0
DOUBTFUL_DB = 20.0
_MEASURED_VALUES = 100 << 20
_MEASURED_FRAMES = 256


@dataclass
class LayerError:
    link: Link
    # Against the float model; and against this layer in float, given the device's own inputs.
    accumulated: Difference = field(default_factory=Difference)
    alone: Difference = field(default_factory=Difference)
    usage: Usage = field(default_factory=Usage)

    @property
    def is_measured(self) -> bool:
        return bool(self.accumulated.count)


@dataclass
class Measurement:
    pairing: Pairing
    layers: dict[Node, LayerError]
    scores: list[Score]
    frames: int = 0

    @classmethod
    def empty(cls, pairing: Pairing) -> "Measurement":
        layers = {node: LayerError(link) for node, link in pairing.links.items()}
        return cls(pairing, layers, scores_for(pairing))

    def end_quality(self, node: Node) -> float:
        """In dB. Logits are as good as the probabilities that they give, if those are better."""
        classes = (
            s for s in self.scores if isinstance(s, Classes) and s.logits is node is not s.node
        )
        own = self.layers[node].accumulated.varying_sqnr
        return max([own, *(score.probabilities.varying_sqnr for score in classes)])

    @property
    def quality(self) -> float:
        return min(map(self.end_quality, self.pairing.ends))

    @property
    def matches(self) -> bool:
        return self.quality >= FAILING_DB

    @property
    def first_bad(self) -> LayerError | None:
        """Of the layers that a failing output depends on, the first whose error is gross."""
        failing = [node for node in self.pairing.ends if self.end_quality(node) < FAILING_DB]
        causes = set(ancestors(failing))
        layers = [x for node, x in self.layers.items() if node in causes and x.is_measured]
        return next((x for x in layers if x.accumulated.varying_sqnr < FAILING_DB), None)

    def differences(self, batch: Batch, tensors: Mapping[int, Tensor], detailed: bool) -> "_Found":
        """The work for one batch, which any thread may do."""
        wanted = {node for node in self.layers if node.equals or not isinstance(node.op, ops.Input)}
        floats = self.pairing.references(batch, wanted | {n for s in self.scores for n in s.needs})
        decoded: dict[Node, Array] = {}
        found = {}
        for node, layer in self.layers.items():
            link, tensor = layer.link, tensors[layer.link.tensor.data_id]
            if isinstance(node.op, ops.Detection | ops.ArgMax):
                continue
            values, q = link.decode(tensors), int(tensor.q[0])
            alone = Difference()
            if detailed:
                decoded[node] = values
                if node.inputs and all(source in decoded for source in node.inputs):
                    own = node.op.run(*(decoded[source] for source in node.inputs))
                    alone = Difference.of(*link.comparable(values, own, q))
            if node in floats:
                step = _step(link, values, floats[node], q) if detailed else None
                found[node] = Difference.of(*link.comparable(values, floats[node], q), step), alone
        needed = {node: floats[node] for score in self.scores for node in score.needs}
        return batch, tensors, needed, found

    def add(self, found: "_Found") -> None:
        batch, tensors, floats, differences = found
        self.frames += len(batch.labels)
        for score in self.scores:
            score.add(tensors, floats, batch.labels)
        for node, layer in self.layers.items():
            if not is_head(node):
                layer.usage.add(
                    tensors[layer.link.tensor.data_id].data, layer.link.encoding.floored
                )
            if node in differences:
                layer.accumulated.add(differences[node][0])
                layer.alone.add(differences[node][1])


_Found = tuple[
    Batch, Mapping[int, Tensor], dict[Node, Array], dict[Node, tuple[Difference, Difference]]
]


def measured_frames(pairing: Pairing, total: int) -> list[int]:
    """As many frames as can be compared quickly, spread evenly."""
    values = sum(node.size for node in pairing.prepared.original.nodes)
    count = min(total, max(_MEASURED_VALUES // values, 4), _MEASURED_FRAMES)
    return [index * total // count for index in range(count)]


def measure(
    pairing: Pairing, batches: Iterable[Batch], detailed: bool, advance: Advance
) -> Measurement:
    result = Measurement.empty(pairing)

    def compare(batch: Batch, run: Run) -> _Found:
        return result.differences(batch, run.tensors, detailed)

    for found in pairing.machine.map(compare, batches, pairing.device_inputs):
        result.add(found)
        advance(len(found[0].labels))
    return result


def _step(link: Link, values: Array, reference: Array, q: int) -> Array:
    step = link.encoding.model_step(q).astype(np.float32)
    if values.shape == reference.shape:
        return per_channel(step, values)
    return step.repeat(link.node.size // len(step))[: reference[0].size]
