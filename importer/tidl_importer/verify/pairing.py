"""A net on the simulator, lined up with the float model that it should compute."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

import numpy as np

from tidl_importer.compiler.draft import Draft
from tidl_importer.compiler.nets import NetDraft
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node, viewed
from tidl_importer.quantise.encoding import Encoding
from tidl_importer.quantise.ends import real_ends
from tidl_importer.quantise.observe.statistics import values_read
from tidl_importer.samples.reading import Batch
from tidl_importer.verify.running import Ran, StagedMachine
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

    # Which of the model's nets, and which of its records.
    net: int
    index: int
    name: str
    tensor: Descriptor
    node: Node
    encoding: Encoding
    # Its readers cannot tell apart the values beyond these.
    limits: tuple[float, float]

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
            lowest = self.encoding.offset - 128 * self.encoding.step(q)
            floor = self.encoding.averaged(lowest[None])[0]
            reference = np.maximum(reference, per_channel(floats(floor), reference))
        if self.limits[1] < np.inf:
            values, reference = values.clip(*self.limits), reference.clip(*self.limits)
        return values, reference


class Pairing:
    """A net with no manifest is taken to hold the model's values as they are, as TI's do."""

    def __init__(self, draft: Draft, staged: StagedMachine, manifests: list[Manifest]) -> None:
        if len(staged.machines) != len(draft.nets):
            raise unlike_error(staged.machines[0], draft)
        steps = [[port.step for port in stage.inputs] for stage in staged.program.nets]
        self.draft, self.staged, self.manifests = draft.with_steps(steps), staged, manifests
        self.machine, self.manifest = staged.machines[0], next(iter(manifests), None)
        self.links: dict[Node, Link] = {}
        for number, (net, machine) in enumerate(zip(self.draft.nets, staged.machines, strict=True)):
            links = _links(number, net, machine, manifests[number] if manifests else None)
            graph = net.graph
            made = {links[node].tensor.data_id for node in graph.output_nodes if node in links}
            alike = len(machine.inputs) == len(graph.inputs)
            alike &= made == {tensor.data_id for tensor in machine.outputs}
            if not alike or not links.keys() >= {*graph.inputs, *real_ends(graph)}:
                raise unlike_error(machine, draft)
            self.links |= links
        if sorted(staged.program.output_names) != sorted(out.name for out in draft.whole.outputs):
            raise unlike_error(self.machine, draft)

    def references(
        self, batch: Batch, ran: Ran, wanted: Collection[Link]
    ) -> tuple[dict[Node, Array], list[Array]]:
        """The untouched model's values for these links, and its outputs.

        A step that only the device has gets the float value that its net's real inputs lead to.
        """
        model = self.draft.job.graph
        needed = {link.node.equals for link in wanted} | model.output_nodes
        exact = batch.exact(self.draft.job.contracts)
        values = {node: x for node, x in model.walk(exact) if node in needed}
        found = {link.node: values[link.node.equals] for link in wanted if link.node.equals}
        for number, (net, run) in enumerate(zip(self.draft.nets, ran.runs, strict=True)):
            missing = {link.node for link in wanted if link.net == number} - found.keys()
            fed = [tensor.data for tensor in run.inputs]
            for node, x in net.graph.walk(fed) if missing else []:
                if node in missing:
                    found[node] = x
                if missing <= found.keys():
                    break
        return found, [viewed(output, values[output.node]) for output in model.outputs]


def unlike_error(machine: Machine, draft: Draft) -> InputError:
    config = draft.job.settings.config.file
    cause = f"does not have the inputs and outputs that {config} gives"
    return InputError(machine.name, cause, "import the model again")


def _links(
    number: int, net: NetDraft, machine: Machine, manifest: Manifest | None
) -> dict[Node, Link]:
    lowered, records = net.lowered, machine.net.records
    stored = {
        t.data_id: t for layer in (manifest.layers if manifest else []) for t in layer.tensors
    }
    mixings = {i: m.matrix for m in (manifest.mixings if manifest else []) for i in m.data_ids}
    links = {}
    for own, index in _matching_records(lowered.net, machine.net, stored):
        for node, tensor in zip(lowered.nodes_of(own), records[index].outputs, strict=False):
            if node in net.graph.users:
                encoding = _encoding(node, stored.get(tensor.data_id), machine.name)
                if tensor.data_id in mixings:
                    encoding = _with_mixing(encoding, mixings[tensor.data_id], machine.name)
                name = node.name if isinstance(node.op, ops.Slice) else lowered.names[own]
                limits = values_read(node, net.graph)
                links[node] = Link(number, index, name, tensor, node, encoding, limits)
    return links


def _matching_records(
    first: Net, second: Net, stored: dict[int, TensorInfo]
) -> list[tuple[int, int]]:
    """`stored` describes the second net's tensors, whose copies of channels do not count."""

    def outline(net: Net, copies: dict[int, list[int]]) -> list[tuple[object, ...]]:
        return [
            (record.type, *(_without(copies.get(x.data_id), x.shape) for x in record.outputs))
            for record in net.records
        ]

    own, other = outline(first, {}), outline(second, {i: x.copies for i, x in stored.items()})
    blocks = SequenceMatcher(None, own, other, autojunk=False).get_matching_blocks()
    return [(block.a + i, block.b + i) for block in blocks for i in range(block.size)]


def _without(copies: list[int] | None, shape: tuple[int, ...]) -> tuple[int, ...]:
    if not copies:
        return shape
    is_vector = shape == (1, 1, sum(copies))
    return (1, 1, len(copies)) if is_vector else (shape[0] - sum(copies) + len(copies), *shape[1:])


def _encoding(node: Node, stored: TensorInfo | None, where: object) -> Encoding:
    if stored is None:
        return Encoding.plain(node.channels)
    channels = sum(stored.copies) or node.channels
    fits = len(stored.copies) in (0, node.channels) and min(stored.copies, default=1) > 0
    if not fits or {len(stored.gain), len(stored.offset)} - {0, channels} or 0 in stored.gain:
        raise damaged_manifest(where, f"its JSON has the wrong gains for tensor {stored.data_id}")
    plain = Encoding.plain(channels)
    return Encoding(
        np.array(stored.gain) if stored.gain else plain.gain,
        np.array(stored.offset) if stored.offset else plain.offset,
        stored.centred and len(node.shape) == 1,
        stored.floored,
        copies=np.array(stored.copies) if stored.copies else None,
    )


def _with_mixing(encoding: Encoding, matrix: list[list[float]], where: object) -> Encoding:
    if {len(matrix), *map(len, matrix)} != {len(encoding.model_step(1))}:
        raise damaged_manifest(where, "its JSON has a mixing matrix of the wrong size")
    return replace(encoding, mixing=np.array(matrix))
