"""The section that tells how a model will run on a board."""

import math

from tidl_importer.device.cost import Core
from tidl_importer.device.plan import BEAGLEBONE_AI, MIB, Board, NetPlan, NoPlan, Plan
from tidl_importer.device.sizes import DSP_GROUP
from tidl_importer.present.sections import Section


def plan_section(plan: Plan | NoPlan) -> Section:
    title = f"Plan for {describe_board(plan.board)}"
    if isinstance(plan, NoPlan):
        cause, hint = no_plan(plan)
        return Section(title, [cause, hint], {"plan": None}, "warning")
    rate = f"{plan.rate:.0f}" if plan.rate >= 20 else f"{plan.rate:.2g}"
    limit = "the host" if plan.rate < plan.device_rate else "the cores"
    if plan.lacks_memory:
        limit = "the memory"
    lines = [
        *(f"net {number}: {_describe_net(net)}" for number, net in enumerate(plan.nets, 1)),
        f"host: {plan.host_ms:,.0f} ms a frame, with preparing a 640x480 picture",
        f"estimated: {rate} frames a second, limited by {limit};"
        f" {plan.latency_ms:,.0f} ms from a picture to its answer",
        f"contiguous memory: {math.ceil(plan.memory / MIB)} of {plan.board.memory_mib} MiB",
    ]
    fields = {
        "frames_a_second": round(plan.rate, 2),
        "latency_ms": round(plan.latency_ms, 1),
        "host_ms": round(plan.host_ms, 1),
        "memory_bytes": plan.memory,
        "board_memory_bytes": plan.board.memory_mib * MIB,
        "nets": [
            {"eves": net.cores(Core.EVE), "dsps": net.cores(Core.DSP), "groups": net.groups}
            for net in plan.nets
        ],
    }
    return Section(title, lines, {"plan": fields})


def describe_board(board: Board) -> str:
    if board == BEAGLEBONE_AI:
        return "a BeagleBone AI"
    cores = f"{_cores(board.eves, Core.EVE)}, {_cores(board.dsps, Core.DSP)}"
    return f"{cores} and {board.memory_mib} MiB"


def no_plan(found: NoPlan) -> tuple[str, str]:
    """The cause, and what to do."""
    board = found.board
    if found.least_memory is not None:
        return (
            f"no plan fits: even the fewest cores need {math.ceil(found.least_memory / MIB)} MiB of"
            f" contiguous memory, and there are {board.memory_mib}",
            "import with a smaller input or model, or enlarge the board's CMEM and give --memory",
        )
    if found.nets > board.eves + board.dsps:
        cause = f"the model has {found.nets} nets, and a core holds only one"
    else:
        cause = "a DetectionOutput needs a DSP, and a PReLU or a wide ArgMax an EVE before it"
    return (
        f"no plan fits: {cause}",
        "allow more cores with --eves and --dsps, or end the model sooner with outDataNamesList",
    )


def _describe_net(net: NetPlan) -> str:
    teams = [f"{_cores(t.size, t.core)} ({t.milliseconds:,.1f} ms)" for t in net.teams]
    if not net.groups:
        return f"whole on {' and '.join(teams)}"
    return f"on {teams[0]}, then {net.groups.count(DSP_GROUP)} record(s) on {teams[1]}"


def _cores(count: int, core: Core) -> str:
    return f"{count} {core.value}" if count == 1 else f"{count} {core.value}s"
