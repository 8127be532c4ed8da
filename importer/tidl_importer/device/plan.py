"""Which cores run each net, for the most frames a second that a board's memory allows.

One core holds one net. A net either runs whole on each of its cores, or as a pipeline whose first
group is on EVEs and whose second is on DSPs. The host is one thread, working beside them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from tidl_importer.device import cost, sizes
from tidl_importer.device.cost import Core, Estimate
from tidl_importer.device.groups import dsp_from, group_faults
from tidl_importer.device.sizes import DSP_GROUP, EVE_GROUP
from tidl_proto import record_parameters as rp
from tidl_proto.errors import InputError
from tidl_proto.manifest import StageSummary
from tidl_proto.net import LayerType, Net, Record

MIB = 1 << 20
# The most that tidl-api can address, which is also what a BeagleBone AI has.
MAX_EVES, MAX_DSPS = 4, 2
# A core takes a second frame while it works on the first.
PIPELINES_AN_EVE = 2
# Guesses for the Cortex-A15, for which TI gives no figure: a camera's picture, and the time that
# OpenCV or numpy takes to resize, convert or decode one value.
_PICTURE_VALUES, _HOST_NS_PER_VALUE = 640 * 480 * 3, 10.0
# Of the 192 MiB on TI's evaluation boards, 160 are usable. Running out kills the process.
_UNUSABLE_MEMORY = 32 * MIB
# The estimates cannot tell rates this close apart, so latency decides between them.
_AS_QUICK = 0.97


@dataclass(frozen=True)
class Board:
    """The cores that a model may use, and the contiguous memory. The default is a BeagleBone AI."""

    eves: int = MAX_EVES
    dsps: int = MAX_DSPS
    memory_mib: int = 384

    def __post_init__(self) -> None:
        for option, count, most in (
            ("--eves", self.eves, MAX_EVES),
            ("--dsps", self.dsps, MAX_DSPS),
        ):
            if not 0 <= count <= most:
                raise InputError(option, f"is {count}", f"give 0 to {most}")
        if not self.eves + self.dsps:
            raise InputError("--eves", "and --dsps are both 0", "give at least one core")
        if self.memory_mib < 1:
            raise InputError("--memory", f"is {self.memory_mib}", "give the board's CMEM, in MiB")


BEAGLEBONE_AI = Board()


class Team(NamedTuple):
    """Cores of one kind that run the same records, and one frame's time on one of them."""

    core: Core
    size: int
    milliseconds: float


class NetPlan(NamedTuple):
    teams: list[Team]
    # For a pipeline, each record's group. It is empty where every core runs the whole net.
    groups: list[int]
    rate: float
    latency_ms: float
    param_heap: int
    network_heap: int

    def cores(self, core: Core) -> int:
        return sum(team.size for team in self.teams if team.core is core)

    @property
    def lanes(self) -> int:
        """How many frames it works on at once."""
        if self.groups:
            return PIPELINES_AN_EVE * self.cores(Core.EVE)
        return sum(team.size for team in self.teams)

    @property
    def memory(self) -> int:
        """Each team has an Executor, and each core a network heap."""
        return sum(self.param_heap + team.size * self.network_heap for team in self.teams)


class Plan(NamedTuple):
    board: Board
    nets: list[NetPlan]
    host_ms: float
    # Contiguous bytes that are in no heap: OpenCL's own, and a net's two files while it loads.
    fixed_memory: int
    # Whether more memory would allow a quicker plan.
    lacks_memory: bool = False

    @property
    def memory(self) -> int:
        return self.fixed_memory + sum(net.memory for net in self.nets)

    @property
    def device_rate(self) -> float:
        return min(net.rate for net in self.nets)

    @property
    def rate(self) -> float:
        return min(self.device_rate, 1000 / self.host_ms)

    @property
    def latency_ms(self) -> float:
        """From a picture to its answer, by the slowest way, when it waits for no other."""
        return self.host_ms + sum(net.latency_ms for net in self.nets)

    @property
    def frames_in_flight(self) -> int:
        """Room for every lane, and for the frames that overtake one on a slow core."""
        return sum(net.lanes for net in self.nets) + math.ceil(self.rate * self.latency_ms / 1000)


class NoPlan(NamedTuple):
    """`least_memory` is what the smallest plan needs, or None if the cores allow none."""

    board: Board
    nets: int
    least_memory: int | None


def make_plan(
    nets: Sequence[tuple[Net, Estimate]], stages: Sequence[StageSummary], board: Board
) -> Plan | NoPlan:
    host_ms = sum(stage.milliseconds for stage in stages if stage.on == "host")
    host_ms += _host_overhead_ms([net for net, _ in nets])
    fixed = _UNUSABLE_MEMORY + max(net.layout.size + estimate.param_heap for net, estimate in nets)
    options = [_options(net, estimate, board) for net, estimate in nets]
    plans = [
        Plan(board, chosen, host_ms, fixed)
        for chosen in _combinations(options, board.eves, board.dsps)
    ]
    fitting = [plan for plan in plans if plan.memory <= board.memory_mib * MIB]
    if not fitting:
        return NoPlan(board, len(nets), min((plan.memory for plan in plans), default=None))
    best = max(plan.rate for plan in fitting)
    quick = [plan for plan in fitting if plan.rate >= _AS_QUICK * best]
    chosen = min(quick, key=lambda plan: (round(plan.latency_ms), -plan.rate, plan.memory))
    return chosen._replace(lacks_memory=best < _AS_QUICK * max(plan.rate for plan in plans))


def _host_overhead_ms(nets: Sequence[Net]) -> float:
    """Preparing a picture, and handing each net its inputs and reading its outputs."""
    values = sum(tensor.size for net in nets for tensor in (*net.inputs, *net.outputs))
    return (_PICTURE_VALUES + values) * _HOST_NS_PER_VALUE / 1e6 + len(nets) * cost.HANDOVER_MS


def _combinations(options: list[list[NetPlan]], eves: int, dsps: int) -> Iterator[list[NetPlan]]:
    if not options:
        yield []
        return
    for own in options[0]:
        left = eves - own.cores(Core.EVE), dsps - own.cores(Core.DSP)
        if min(left) >= 0:
            yield from ([own, *rest] for rest in _combinations(options[1:], *left))


def _options(net: Net, estimate: Estimate, board: Board) -> list[NetPlan]:
    """The ways to run one net that could be part of the best plan."""
    # The parameter heap is exact for TI's nets, so it gets a little room; the other is generous.
    heaps = _whole_mib(estimate.param_heap) + MIB, _whole_mib(estimate.network_heap)
    times = {Core.EVE: sum(estimate.eve), Core.DSP: sum(estimate.dsp)}
    splits = list(_splits(net, estimate)) if board.eves and board.dsps else []
    found = []
    for eves, dsps in product(range(board.eves + 1), range(board.dsps + 1)):
        sized = ((Core.EVE, eves), (Core.DSP, dsps))
        teams = [Team(core, size, times[core]) for core, size in sized if size]
        if teams and all(_runs_on(record, team.core) for team in teams for record in net.records):
            rate = sum(1000 * team.size / team.milliseconds for team in teams)
            found.append(NetPlan(teams, [], rate, max(team.milliseconds for team in teams), *heaps))
        if eves and dsps and splits:
            piped = [_pipeline(split, eves, dsps, heaps) for split in splits]
            found.append(max(piped, key=lambda plan: (plan.rate, -plan.latency_ms)))
            found.append(min(piped, key=lambda plan: plan.latency_ms))
    return found


class _Split(NamedTuple):
    groups: list[int]
    eve_ms: float
    dsp_ms: float
    total_ms: float


def _splits(net: Net, estimate: Estimate) -> Iterator[_Split]:
    """Those that a pipeline can run: the net's own groups, and each tail on the DSP."""
    tails = (dsp_from(net, start) for start in range(len(net.inputs) + 1, len(net.records)))
    cores, unnamed = {EVE_GROUP: Core.EVE, DSP_GROUP: Core.DSP}, [""] * len(net.records)
    for groups in ([record.group for record in net.records], *tails):
        if set(groups) - {sizes.DATA_GROUP} != set(cores) or any(
            group_faults(net, groups, unnamed)
        ):
            continue
        placed = [(r, cores[g]) for r, g in zip(net.records, groups, strict=True) if g in cores]
        if all(_runs_on(record, core) for record, core in placed):
            yield _Split(
                groups,
                sum(ms for ms, g in zip(estimate.eve, groups, strict=True) if g == EVE_GROUP),
                sum(ms for ms, g in zip(estimate.dsp, groups, strict=True) if g == DSP_GROUP),
                cost.grouped_milliseconds(net, groups, estimate.eve, estimate.dsp),
            )


def _pipeline(split: _Split, eves: int, dsps: int, heaps: tuple[int, int]) -> NetPlan:
    teams = [Team(Core.EVE, eves, split.eve_ms), Team(Core.DSP, dsps, split.dsp_ms)]
    rates = [1000 * team.size / team.milliseconds for team in teams]
    rate = min(*rates, 1000 * PIPELINES_AN_EVE * eves / split.total_ms)
    return NetPlan(teams, split.groups, rate, split.total_ms, *heaps)


def _runs_on(record: Record, core: Core) -> bool:
    """TI's nets have DetectionOutput only on the DSP, and its tests keep PReLU off it."""
    if core is Core.EVE:
        return record.type != LayerType.DetectionOutput
    if record.type == LayerType.ArgMax:
        return record.inputs[0].channels <= sizes.MAX_ARGMAX_CHANNELS_DSP
    return record.parameters.named().get("relu_type") != rp.ReluType.PRELU


def _whole_mib(size: int) -> int:
    return math.ceil(size / MIB) * MIB
