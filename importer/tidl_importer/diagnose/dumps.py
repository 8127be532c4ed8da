"""A folder of trace dumps as tensors, and two such folders against each other."""

from pathlib import Path

import numpy as np

from tidl_importer.diagnose.feed import diagnose_input
from tidl_importer.diagnose.findings import Differences, Fault, Finding, Row
from tidl_importer.samples.contract import Contract
from tidl_importer.verify.difference import Difference, Usage
from tidl_proto.errors import some_of
from tidl_proto.net import Record
from tidl_proto.traces import Dump, find_dumps
from tidl_sim.fixed import Array

# A gain closer to 1 than this could be rounding alone.
_PROPORTIONAL = 0.995
_FREEZE = (
    "set quantHistoryParam1, quantHistoryParam2 and quantMargin to 0, as the generated config does"
)


def dumps_by_id(folder: Path, sizes: dict[int, tuple[int, int]] | None = None) -> dict[int, Dump]:
    """Where an id has several, the one of the expected size, and then the one written last."""

    def preference(dump: Dump) -> tuple[bool, float]:
        fits = sizes is None or sizes.get(dump.data_id) == (dump.height, dump.width)
        return fits, dump.path.stat().st_mtime

    return {dump.data_id: dump for dump in sorted(find_dumps(folder), key=preference)}


def drift(cause: str) -> Finding:
    return Finding(Fault.DRIFT, cause, f"the board moves its ranges after each frame; {_FREEZE}")


def is_rescaled(own: Array, other: Array) -> bool:
    """Whether two tensors differ only by a factor, away from where either saturates."""
    limits = np.iinfo(own.dtype)
    free = (own < limits.max) & (other < limits.max) & (own != -128) & (other != -128)
    a, b = own[free].astype(np.float64), other[free].astype(np.float64)
    if not (a.any() and b.any()):
        return False
    gain = (a @ b) / (b @ b)
    rounding_only = np.abs(a - gain * b).max() <= 0.6 * (1 + gain) + 1
    return bool(gain > 0 and abs(gain - 1) > 1 - _PROPORTIONAL and rounding_only)


def absence(fault: Fault, names: list[str], folder: object) -> Finding:
    cause = (
        f"{folder} has no dump"
        if fault is Fault.MISSING
        else f"{folder} has a dump of the wrong size"
    )
    remedy = "copy all the trace_dump files again, whole, from a run of these same binaries"
    return Finding(fault, f"{cause} for {some_of(names)}", remedy)


def compare_folders(first: Path, second: Path, records: list[tuple[str, Record]]) -> Differences:
    """With the named `records` of the net that made them, rows get its names and signs."""
    folders = dumps_by_id(first), dumps_by_id(second)
    known = {t.data_id: (name, bool(t.signed)) for name, record in records for t in record.outputs}
    rows, findings, differing = [], [], None
    absent: dict[tuple[Fault, Path], list[str]] = {}
    for data_id in sorted(folders[0].keys() | folders[1].keys()):
        name, signed = known.get(data_id, ("", None))
        rows.append(row := Row(data_id, name or f"tensor {data_id}"))
        dumps = [found[data_id] for found in folders if data_id in found]
        own, other = _read_pair(dumps, signed) if dumps[1:] else (None, None)
        if own is None or other is None or own.size != other.size or not own.size:
            fault = Fault.SHORT if dumps[1:] else Fault.MISSING
            lacking = (
                (data_id in folders[0]) if own is None or other is None else own.size > other.size
            )
            absent.setdefault((fault, second if lacking else first), []).append(row.name)
            row.remark, differing = fault, differing or row.name
            continue
        usage = Usage()
        usage.add(other)
        row.fill(Difference.of(other.astype(np.float32), own.astype(np.float32), 1.0), usage)
        if differing is None and row.equal_share != 1:
            differing = row.name
            findings += _explain(dumps, own, other, is_input=len(rows) == 1 and data_id == 0)
    findings += [absence(fault, names, folder) for (fault, folder), names in absent.items()]
    return Differences(rows, differing, findings, [])


def _read_pair(dumps: list[Dump], signed: bool | None) -> list[Array]:
    """Dumps do not say their sign. Across conventions it is the one under which they agree."""
    readings = {sign: [dump.read(sign) for dump in dumps] for sign in (False, True)}
    if (
        signed is None
        and dumps[0].adds_128 != dumps[1].adds_128
        and len({x.size for x in readings[True]}) == 1
    ):
        apart = {
            sign: np.abs(np.subtract(*pair, dtype=np.int32)).sum()
            for sign, pair in readings.items()
        }
        signed = apart[True] < apart[False]
    elif signed is None:  # values crowd around zero, wherever that is stored
        size = {sign: np.abs(pair[0].astype(np.int32)).sum() for sign, pair in readings.items()}
        signed = dumps[0].data_id > 0 and size[True] < size[False] / 2
    return readings[bool(signed)]


def _explain(dumps: list[Dump], own: Array, other: Array, is_input: bool) -> list[Finding]:
    infos = [dump.info() for dump in dumps]
    area = dumps[0].height * dumps[0].width
    if is_input and area and own.size % area == 0:
        shape = (own.size // area, dumps[0].height, dumps[0].width)
        contract = Contract("input", shape, own.dtype == np.int8)
        found = diagnose_input(other.reshape(shape), contract, [own.reshape(shape)])
        remedy = "make both runs feed the same bytes; the import prints what the net takes"
        cause = found.cause if found else "the two runs were not given the same frame"
        return [Finding(found.fault if found else Fault.FRAMES, cause, remedy)]
    if (all(infos) and infos[0] != infos[1]) or is_rescaled(own, other):
        return [drift("the two runs rescaled this layer with different ranges")]
    cause = "its inputs agree and its output does not"
    return [
        Finding(Fault.LAYER, cause, "check that both runs used the same net.bin and params.bin")
    ]
