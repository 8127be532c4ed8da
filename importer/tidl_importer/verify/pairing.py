"""A net on the simulator, lined up with the float model that it should compute."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

import numpy as np

from tidl_importer.compiler.draft import Draft
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.quantise.encoding import Encoding
from tidl_importer.quantise.ends import real_ends
from tidl_importer.samples.reading import Batch
from tidl_proto.errors import InputError
from tidl_proto.manifest import Manifest, TensorInfo, damaged_manifest
from tidl_proto.net import Descriptor, Net
from tidl_runtime.arrays import floats
from tidl_runtime.windows import per_channel
from tidl_sim.fixed import Array, Tensor
from tidl_sim.machine import Machine


@dataclass(frozen=True)
class Link:
    """One tensor of the net, and the node of the legalised graph that it holds."""

    index: int
    name: str
    tensor: Descriptor
    node: Node
    encoding: Encoding

    def decode(self, tensors: Mapping[int, Tensor]) -> Array:
        tensor = tensors[self.tensor.data_id]
        if isinstance(self.node.op, ops.Detection):
            return np.ascontiguousarray(tensor.data).view("<f4").reshape(-1, *self.node.shape)
        return self.encoding.decode(tensor, self.node.shape)

    def comparable(self, values: Array, reference: Array, q: int) -> tuple[Array, Array]:
        """Without channels added for the device, and with the logits' free offset agreed."""
        if values.shape != reference.shape:
            reference = reference.reshape(len(reference), -1)
            values = values.reshape(len(values), -1)[:, : reference.shape[1]]
        if self.encoding.centred:
            reference = reference - reference.mean(axis=1, keepdims=True)
        if self.encoding.floored and reference.shape[1:] == self.node.shape:
            floor = self.encoding.offset - 128 * self.encoding.step(q)
            reference = np.maximum(reference, per_channel(floats(floor), reference))
        return values, reference


class Pairing:
    """Without a manifest the net is taken to hold the model's values as they are, as TI's do."""

    def __init__(self, draft: Draft, machine: Machine, manifest: Manifest | None) -> None:
        self.draft, self.machine, self.manifest = draft, machine, manifest
        lowered, net = draft.lowered, machine.net
        stored = {
            t.data_id: t for layer in (manifest.layers if manifest else []) for t in layer.tensors
        }
        mixings = {i: m.matrix for m in (manifest.mixings if manifest else []) for i in m.data_ids}
        self.links: dict[Node, Link] = {}
        for own, index in _matching_records(lowered.net, net):
            for node, tensor in zip(
                lowered.nodes_of(own), net.records[index].outputs, strict=False
            ):
                if node in draft.graph.users:
                    encoding = _encoding(node, stored.get(tensor.data_id), machine.name)
                    if tensor.data_id in mixings:
                        encoding = _with_mixing(encoding, mixings[tensor.data_id], machine.name)
                    name = node.name if isinstance(node.op, ops.Slice) else draft.lowered.names[own]
                    self.links[node] = Link(index, name, tensor, node, encoding)
        self.ends = real_ends(draft.graph)
        needed = [*draft.graph.inputs, *self.ends, *draft.graph.output_nodes]
        ends = {self.links[n].tensor.data_id for n in draft.graph.output_nodes if n in self.links}
        alike = len(net.inputs) == len(draft.graph.inputs)
        alike &= ends == {tensor.data_id for tensor in net.outputs}
        if not alike or any(node not in self.links for node in needed):
            raise InputError(
                machine.name,
                f"does not have the inputs and outputs that {draft.job.settings.config.file} gives",
                "import the model again",
            )

    def references(self, batch: Batch, wanted: set[Node]) -> dict[Node, Array]:
        """The untouched model's values for these nodes; the legalised one's where it has none."""
        draft = self.draft
        originals = {node.equals for node in wanted}
        exact = batch.exact(draft.job.contracts)
        values = {node: x for node, x in draft.job.graph.walk(exact) if node in originals}
        found = {node: values[node.equals] for node in wanted if node.equals}
        if len(found) < len(wanted):
            missing = wanted - found.keys()
            for node, x in draft.graph.walk(batch.data):
                if node in missing:
                    found[node] = x
                if len(found) == len(wanted):
                    break
        return found


def _matching_records(first: Net, second: Net) -> list[tuple[int, int]]:
    own, other = (
        [(record.type, *(tensor.shape for tensor in record.outputs)) for record in net.records]
        for net in (first, second)
    )
    blocks = SequenceMatcher(None, own, other, autojunk=False).get_matching_blocks()
    return [(block.a + i, block.b + i) for block in blocks for i in range(block.size)]


def _encoding(node: Node, stored: TensorInfo | None, where: object) -> Encoding:
    plain = Encoding.plain(node.channels)
    if stored is None:
        return plain
    if {len(stored.gain), len(stored.offset)} - {0, node.channels} or 0 in stored.gain:
        raise damaged_manifest(where, f"its JSON has the wrong gains for tensor {stored.data_id}")
    gain, offset = (
        np.array(own) if own else usual
        for own, usual in ((stored.gain, plain.gain), (stored.offset, plain.offset))
    )
    return Encoding(gain, offset, stored.centred and len(node.shape) == 1, stored.floored)


def _with_mixing(encoding: Encoding, matrix: list[list[float]], where: object) -> Encoding:
    if {len(matrix), *map(len, matrix)} != {len(encoding.gain)}:
        raise damaged_manifest(where, "its JSON has a mixing matrix of the wrong size")
    return replace(encoding, mixing=np.array(matrix))
