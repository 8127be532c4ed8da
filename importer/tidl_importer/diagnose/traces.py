"""A board's dumps against the simulator, and both against the float model."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tidl_importer.bundle.subject import Subject
from tidl_importer.diagnose.dumps import absence, drift, dumps_by_id, is_rescaled
from tidl_importer.diagnose.feed import diagnose_input
from tidl_importer.diagnose.findings import Differences, Fault, Finding, Row
from tidl_importer.diagnose.net import (
    diagnose_contract,
    diagnose_failures,
    diagnose_ranges,
    first_wrong,
)
from tidl_importer.samples.reading import Batch, Frame
from tidl_importer.verify.difference import Difference, Usage
from tidl_importer.verify.running import Ran
from tidl_importer.verify.verdict import Verdict, compare_batch
from tidl_proto.net import LayerType
from tidl_proto.traces import find_dumps
from tidl_sim.assumptions import assumptions_of
from tidl_sim.fixed import Array, Tensor
from tidl_sim.machine import Machine
from tidl_sim.ranges import GivenRanges

_FRAMES_SEARCHED = 64
# Ranges that have moved by more than this factor are a fault even if the result survives.
_GROSS_DRIFT = 1.5


class TraceComparison:
    def __init__(self, subject: Subject, folder: Path) -> None:
        self.subject, self.folder = subject, folder
        self.net = _net_that_made(folder, subject.pairing.staged.machines)
        self.machine = subject.pairing.staged.machines[self.net]
        self.links = [link for link in subject.pairing.links.values() if link.net == self.net]
        records = self.machine.net.records
        self.tensors = {t.data_id: (index, t) for index, r in enumerate(records) for t in r.outputs}
        linked = {link.tensor.data_id: link.name for link in self.links}
        self.rows = {
            i: Row(i, linked.get(i, f"tensor {i}"), index, self.net + 1)
            for i, (index, _) in self.tensors.items()
        }
        self.dumped: dict[int, Array] = {}
        self.infos: dict[int, tuple[int, int, int]] = {}
        found = dumps_by_id(
            folder, {i: tensor.shape[1:] for i, (_, tensor) in self.tensors.items()}
        )
        for data_id, (_, tensor) in self.tensors.items():
            data = found[data_id].read(bool(tensor.signed)) if data_id in found else None
            if data is None or data.size != tensor.size:
                self.rows[data_id].remark = Fault.MISSING if data is None else Fault.SHORT
                continue
            self.dumped[data_id] = data.reshape(1, *tensor.shape)
            if info := found[data_id].info():
                self.infos[data_id] = info
        ids = (kernel.output.data_id for kernel in self.machine.rescaling.values())
        self.ranges = GivenRanges({i: self.infos[i][1:] for i in ids if i in self.infos})

    def compare(self) -> Differences:
        pairing = self.subject.pairing
        takes_pixels = pairing.draft.nets[self.net].sources == pairing.draft.whole.inputs
        last = self.subject.samples.batch([len(self.subject.samples) - 1])
        batch, findings = self._input() if takes_pixels else (last, [])
        first = next(iter(self.rows.values())).name if findings else None
        usual = pairing.staged.run(batch.data).runs[self.net].tensors
        delivered = [usual[tensor.data_id].data for tensor in self.machine.inputs]
        fed = [
            self.dumped.get(t.data_id, x)
            for t, x in zip(self.machine.inputs, delivered, strict=True)
        ]
        # A later net's dumps do not show the picture, so only the last sample can be recognised.
        knows_picture = takes_pixels or all(map(np.array_equal, fed, delivered))
        simulated = self.machine.run(fed, self.ranges).tensors
        board = {i: Tensor(self.dumped.get(i, x.data), x.q) for i, x in simulated.items()}
        board |= {
            i: Tensor(board[i].data, np.array([q])) for i, (q, *_) in self.infos.items() if q > 0
        }
        culprits = list(self._fill_rows(simulated, board))
        if culprits:
            findings += self._explain(culprits)
        faulty = {data_id for data_id, _ in culprits} | {
            i for i, row in self.rows.items() if row.remark
        }
        first = first or next((row.name for i, row in self.rows.items() if i in faulty), None)
        for fault in (Fault.MISSING, Fault.SHORT):
            if names := [row.name for row in self.rows.values() if row.remark == fault]:
                findings.append(absence(fault, names, self.folder))

        verdict = Verdict.empty(pairing)
        if knows_picture:
            verdict.add(
                compare_batch(pairing, batch, self._with(board, batch), self.links, True), [False]
            )
        for layer in verdict.layers.values():
            if layer.is_measured and layer.link.tensor.data_id in self.dumped:
                self.rows[layer.link.tensor.data_id].float_sqnr_db = layer.accumulated.sqnr
        moved = self._moved()
        if moved:
            name, factor = max(moved.items(), key=lambda item: abs(np.log(item[1])))
            findings.append(
                drift(
                    f"{len(moved)} range(s) are not the stored ones; that of {name} is"
                    f" {factor:.3g} times as wide"
                )
            )
            first = first or next(
                (n for n, f in moved.items() if not 1 / _GROSS_DRIFT < f < _GROSS_DRIFT), None
            )
        if not first and knows_picture:
            findings += diagnose_contract(pairing)
            own_sample = self.subject.calibrated_on_samples and self._is_a_sample(batch)
            if not moved and not own_sample:
                findings += diagnose_ranges(verdict)
            findings = findings or list(diagnose_failures(verdict))
            first = first_wrong(verdict, own_sample)
        return Differences(
            list(self.rows.values()), first, findings, verdict.scores if knows_picture else []
        )

    def _with(self, board: dict[int, Tensor], batch: Batch) -> Ran:
        """The whole model, with the board's tensors in the place of this net's."""
        staged = self.subject.pairing.staged
        dumped = self.machine.run_of(board)
        return staged.run(
            batch.data,
            lambda net, data: dumped if net == self.net else staged.machines[net].run(data),
        )

    def _searched(self) -> list[int]:
        last = len(self.subject.samples) - 1
        return [last, *range(min(last, _FRAMES_SEARCHED))]

    def _is_a_sample(self, batch: Batch) -> bool:
        frames = (self.subject.samples.data([index]) for index in self._searched())
        return any(all(map(np.array_equal, frame, batch.data)) for frame in frames)

    def _input(self) -> tuple[Batch, list[Finding]]:
        """The frame that the dumps came from; without its dump, the import's last sample."""
        samples, contracts = self.subject.samples, self.subject.pairing.draft.job.contracts
        last, ids = len(samples) - 1, [tensor.data_id for tensor in self.machine.inputs]
        if not self.dumped.keys() >= set(ids):
            return samples.batch([last]), []
        findings: list[Finding] = []
        for position, (data_id, contract) in enumerate(zip(ids, contracts, strict=True)):
            dump = self.dumped[data_id][0].view(np.int8 if contract.signed else np.uint8)
            frames = (samples.batch([i]).pixels[position][0] for i in self._searched())
            findings += filter(None, [diagnose_input(dump, contract, frames)])
        planes = [self.dumped[i][0, : c.shape[0]] for i, c in zip(ids, contracts, strict=True)]
        return samples.reader.batch([Frame(planes, raw=True)]), findings

    def _fill_rows(
        self, simulated: dict[int, Tensor], board: dict[int, Tensor]
    ) -> Iterator[tuple[int, Array]]:
        """Yields each tensor that is wrong even on its dumped inputs, as it should be."""
        inputs = {tensor.data_id for tensor in self.machine.inputs}
        for data_id, dump in self.dumped.items():
            index, tensor = self.tensors[data_id]
            record, usage, alone = self.machine.net.records[index], Usage(), dump
            usage.add(dump)
            if data_id not in inputs:
                alone = (
                    self.machine.step(index, board, self.ranges)
                    .outputs[record.outputs.index(tensor)]
                    .data
                )
            expected = dump if data_id in inputs else simulated[data_id].data
            differences = [
                Difference.of(dump.astype(np.float32), x.astype(np.float32), 1.0)
                for x in (expected, alone)
            ]
            self.rows[data_id].fill(differences[0], usage, differences[1])
            if not _agree(record.type, dump, alone) and all(
                t.data_id in self.dumped for t in record.inputs
            ):
                yield data_id, alone

    def _explain(self, culprits: list[tuple[int, Array]]) -> list[Finding]:
        data_id, expected = culprits[0]
        index, name = self.tensors[data_id][0], self.rows[data_id].name
        if data_id not in self.infos and is_rescaled(self.dumped[data_id], expected):
            return [drift(f"{name} has the right values at another scale")]
        assumed = [a for a, records in assumptions_of(self.machine.net).items() if index in records]
        if len(culprits) > max(len(self.machine.rescaling) // 2, 2) and not assumed:
            cause = f"{len(culprits)} layers are wrong even on their own dumped inputs"
            return [
                Finding(
                    Fault.OTHER_BINARIES,
                    cause,
                    "copy this import's net and params to the board, and run again",
                )
            ]
        cause = f"{name} is wrong even on its own dumped inputs; the layers after it inherit that"
        return [
            Finding(
                Fault.LAYER,
                cause,
                "check that the board has this import's params.bin, and copy the dump again",
            ),
            *(
                Finding(
                    Fault.ASSUMED,
                    f"{name} depends on a rule that no published file confirms ({a.subject}:"
                    f" {a.rule})",
                    "the simulator may be the one that is wrong; please report it, with the two"
                    " binaries and these dumps",
                )
                for a in assumed
            ),
        ]

    def _moved(self) -> dict[str, float]:
        """By what factor each range in an .info file differs from the stored one."""
        peaks = {
            i: [max(-low, high, 1) for low, high in (given, self.tensors[i][1].range)]
            for i, given in self.ranges.given.items()
        }
        return {
            self.rows[i].name: now / stored for i, (now, stored) in peaks.items() if now != stored
        }


def _net_that_made(folder: Path, machines: list[Machine]) -> int:
    """The net that has most of the dumps' ids and sizes."""
    dumps = {(dump.data_id, dump.path.stat().st_size) for dump in find_dumps(folder)}

    def shared(net: int) -> int:
        records = machines[net].net.records
        return len(dumps & {(t.data_id, t.size) for record in records for t in record.outputs})

    return max(range(len(machines)), key=shared)


def _agree(kind: LayerType, dump: Array, expected: Array) -> bool:
    """The two layers that the device computes in floating point may differ in the last place."""
    if kind == LayerType.DetectionOutput:
        own, truth = (np.ascontiguousarray(x).view("<f4").reshape(-1, 7) for x in (dump, expected))
        count = np.count_nonzero(truth[:, 0] >= 0)
        return bool(
            np.allclose(own[:count, 1:], truth[:count, 1:], atol=1e-3)
            and (own[count:, 0][:1] < 0).all()
        )
    return int(np.abs(np.subtract(dump, expected, dtype=np.int32)).max()) <= (
        kind == LayerType.SoftMax
    )
