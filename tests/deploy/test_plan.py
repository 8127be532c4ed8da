"""Plans for TI's own nets, and the runtime's scheduling against a clock that the test keeps."""

from types import SimpleNamespace

import numpy as np
import pytest

from tidl_importer.device.cost import Core, estimate
from tidl_importer.device.groups import group_faults
from tidl_importer.device.plan import MIB, Board, NoPlan, make_plan
from tidl_proto.net import LayerType, read_net
from tidl_runtime import flight
from tidl_runtime.program import Program


def plan_for(net, **board):
    return make_plan([(net, estimate(net, [1.0] * len(net.records)))], [], Board(**board))


@pytest.fixture
def ti_nets(testdata):
    nets = {path.stem: read_net(path) for path in testdata.glob("ti/**/tidl_net_*.bin")}
    assert nets
    return nets


def test_plans_keep_the_board_s_rules(ti_nets):
    for name, net in ti_nets.items():
        plan = plan_for(net)
        (own,) = plan.nets
        assert plan.memory <= 384 * MIB, name
        assert not own.groups or not any(group_faults(net, own.groups, [""] * len(own.groups)))
        for index, record in enumerate(net.records):
            if record.type == LayerType.DetectionOutput:
                assert own.groups[index] == 2 if own.groups else not own.cores(Core.EVE), name
                assert isinstance(plan_for(net, dsps=0), NoPlan)


def test_less_memory_gives_fewer_cores_and_then_no_plan(ti_nets):
    net = ti_nets["tidl_net_imagenet_jacintonet11v2"]
    whole, small = plan_for(net), plan_for(net, memory_mib=128)
    assert whole.nets[0].cores(Core.EVE) == 4
    assert small.memory <= 128 * MIB < whole.memory
    assert small.rate < 0.7 * whole.rate
    assert (small.lacks_memory, whole.lacks_memory) == (True, False)
    least = plan_for(net, memory_mib=40).least_memory
    assert plan_for(net, memory_mib=least // MIB + 1).nets[0].lanes == 1


class TimedLane:
    def __init__(self, clock, seconds):
        self.clock, self.seconds = clock, seconds

    def start(self, inputs):
        self.inputs, self.end = inputs, self.clock.now + self.seconds

    def wait(self):
        self.clock.now = max(self.clock.now, self.end)
        return self.inputs


def flown(monkeypatch, lane_seconds, host_seconds, limit):
    """The rate and the longest latency, for nets that copy a byte."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(flight, "time", SimpleNamespace(monotonic=lambda: clock.now))
    port = {"shape": [1], "stored_shape": [1, 1, 1], "type": "uint8", "step": 1.0}
    stages = [
        {
            "net": "n",
            "params": "p",
            "inputs": [port | {"tensor": n}],
            "outputs": [port | {"tensor": n + 1}],
        }
        for n in range(len(lane_seconds))
    ]
    program = Program(
        {"stages": stages, "outputs": [{"name": "y", "tensor": len(stages), "shape": [1]}]}, {}
    )
    lanes = [[TimedLane(clock, seconds) for seconds in net] for net in lane_seconds]

    def frames():
        for number in range(250):
            clock.now += host_seconds
            yield clock.now - host_seconds, [np.full((1, 1), number, np.uint8)]

    results = flight.Flight(program, lanes, limit).run(frames())
    seen = [(outputs["y"].item(), clock.now - read) for read, outputs in results]
    assert [number for number, _ in seen] == list(range(250))
    return 250 / clock.now, max(latency for _, latency in seen)


@pytest.mark.parametrize(
    ("lanes", "host"),
    [
        ([[0.1] * 4], 0.01),
        ([[0.1] * 4 + [0.33] * 2], 0.01),
        ([[0.1] * 4], 0.04),
        ([[0.3] * 3, [0.08], [0.15] * 2], 0.03),
    ],
)
def test_the_runtime_reaches_the_rate_that_a_plan_expects(monkeypatch, lanes, host):
    expected = min(1 / host, *(sum(1 / seconds for seconds in net) for net in lanes))
    limit = sum(map(len, lanes)) + int(expected * (host + sum(map(max, lanes)))) + 1
    assert flown(monkeypatch, lanes, host, limit)[0] > 0.9 * expected


def test_a_slow_camera_s_answers_do_not_wait_for_the_cores_to_fill(monkeypatch):
    _, latency = flown(monkeypatch, [[0.01] * 4], 0.1, 8)
    assert latency < 0.25
