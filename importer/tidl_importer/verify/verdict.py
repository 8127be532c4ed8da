"""The simulator against the float model: each output's score, and each layer's error."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node, Output, is_head
from tidl_importer.progress import Progress
from tidl_importer.quantise.ends import real_ends
from tidl_importer.quantise.observe.statistics import is_rounded
from tidl_importer.samples.reading import Batch
from tidl_importer.samples.store import FrameStore
from tidl_importer.verify.answers import AnswerScore
from tidl_importer.verify.difference import Difference, Usage
from tidl_importer.verify.outputs import Scoring
from tidl_importer.verify.pairing import Link, Pairing
from tidl_importer.verify.running import Ran
from tidl_importer.verify.scores import FAILING_DB, Failure, Score, Values
from tidl_importer.verify.trials import Trial, choose_trials, trial_batches
from tidl_runtime.windows import per_channel
from tidl_sim.fixed import Array

# Every layer is compared on as many frames as make this many values, which takes a second or two.
_LAYER_VALUES = 100 << 20
_MOST_FRAMES = 256
# A vector gives one answer a frame, so it needs more frames than a map does.
_LEAST_FRAMES_FOR_VECTORS, _LEAST_FRAMES_FOR_MAPS = 64, 16
# Fewer samples than this do not show how much an output varies.
_VARIED_SAMPLES = 8
# A layer is a cause if the error that it adds is over about a sixth of its signal.
_CAUSE_DB = 15.0
# An error this small in a logit changes the odds by about a tenth.
_CLOSE_LOGIT = 0.1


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


class Compared(NamedTuple):
    """The results for one batch, which any thread may work out."""

    # For each output, what the application receives and the float model's values.
    own: dict[str, Array]
    truth: dict[str, Array]
    layers: list[LayerError]


@dataclass
class Verdict:
    pairing: Pairing
    layers: dict[Node, LayerError]
    # On every frame, and on those alone that no layer was fitted on.
    scoring: Scoring
    unseen: Scoring

    @classmethod
    def empty(cls, pairing: Pairing, varied: bool = False) -> "Verdict":
        layers = {node: LayerError(link) for node, link in pairing.links.items()}
        return cls(pairing, layers, Scoring(pairing.draft, varied), Scoring(pairing.draft, varied))

    @property
    def scores(self) -> list[Score]:
        return self.scoring.scores

    @property
    def unseen_scores(self) -> list[Score]:
        return self.unseen.scores

    def add(self, compared: Compared, unseen: Sequence[bool]) -> None:
        self.scoring.add(compared.own, compared.truth)
        if (rows := np.flatnonzero(unseen)).size:
            own, truth = (
                {name: x[rows] for name, x in side.items()}
                for side in (compared.own, compared.truth)
            )
            self.unseen.add(own, truth)
        for found in compared.layers:
            layer = self.layers[found.link.node]
            layer.accumulated.add(found.accumulated)
            layer.alone.add(found.alone)
            layer.usage.merge(found.usage)

    @property
    def frames(self) -> int:
        return self.scores[0].frames

    @property
    def unseen_frames(self) -> int:
        return self.unseen_scores[0].frames

    def errors(self, net: int = 0) -> dict[int, float]:
        """The SQNR against the float model, in dB, of each measured record of one net."""
        layers = (x for x in self.layers.values() if x.is_measured and x.link.net == net)
        return {layer.link.index: layer.accumulated.sqnr for layer in layers}

    def describe_frames(self) -> str:
        return f"{self.frames:,} frames ({self.unseen_frames:,} not fitted on)"

    @property
    def failures(self) -> list[Failure]:
        found = []
        for score, unseen in zip(self.scores, self.unseen_scores, strict=True):
            own = self._failures_of(score) or self._gross_failures(score)
            if not own and unseen.frames:
                new = self._failures_of(unseen)
                own = [f._replace(cause=f"{f.cause}, on new frames") for f in new]
            found += own
        return found

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def cause(self) -> LayerError | None:
        """The first layer that adds a gross error of its own on the way to a failing output."""
        failing = {failure.output for failure in self.failures if not failure.remedy}
        outputs = [output for output in self.pairing.draft.outputs if output.name in failing]
        for score in self.scores:
            if score.name in failing:
                outputs += self._outputs_of(score)
        before = self.pairing.draft.leading_to(outputs)
        for node, layer in self.layers.items():
            gross = layer.alone.reference_energy and layer.alone.sqnr < _CAUSE_DB
            if node in before and is_rounded(node) and gross:
                return layer
        return None

    def _outputs_of(self, score: Score) -> list[Output]:
        return [out for name, out in self.scoring.outputs.items() if self.scoring.of[name] is score]

    def _failures_of(self, score: Score) -> list[Failure]:
        """A sigmoid that stays near 0 magnifies harmless errors, so its logits are judged."""
        if isinstance(score, Values) and score.is_idle:
            output = self.scoring.outputs[score.name]
            logits = [] if output.node in self.layers else self._errors_before(output)
            if logits and all(x.varying_sqnr >= FAILING_DB or x.rms < _CLOSE_LOGIT for x in logits):
                return []
        return score.failures()

    def _errors_before(self, output: Output) -> list[Difference]:
        """Those of the nets' own ends that the output depends on."""
        before = self.pairing.draft.leading_to([output])
        ends = [x for net in self.pairing.draft.nets for x in real_ends(net.graph)]
        layers = (self.layers[end] for end in ends if end in before)
        return [layer.accumulated for layer in layers if layer.is_measured]

    def _gross_failures(self, score: Score) -> list[Failure]:
        """The frames may show no object or rare class, so what answers come from is judged too."""
        if not isinstance(score, AnswerScore):
            return []
        found = []
        for output in self._outputs_of(score):
            node, numbers = output.node, self.scoring.numbers.get(output.name)
            if numbers and score.has_enough:
                continue
            if numbers and node in self.layers:
                found += numbers.gross_failures()
                continue
            # The host may blow up values that no one reads, so the nets' own ends are judged.
            sqnr = min((x.varying_sqnr for x in self._errors_before(output)), default=FAILING_DB)
            if sqnr < FAILING_DB:
                cause = f"is made from values only {sqnr:.1f} dB above their error"
                found.append(Failure(output.name, cause))
        return found


def judge(
    pairing: Pairing,
    samples: FrameStore,
    fitted: Collection[int],
    progress: Progress,
    detailed: bool = False,
) -> Verdict:
    """`detailed` adds the error that each layer makes by itself."""
    affordable = max(_LAYER_VALUES // sum(node.size for node in pairing.links), 4)
    vectors = any(output.node.size == output.node.channels for output in pairing.draft.outputs)
    least = _LEAST_FRAMES_FOR_VECTORS if vectors else _LEAST_FRAMES_FOR_MAPS
    wanted = max(min(2 * affordable, 2 * len(samples), _MOST_FRAMES), least)
    trials = choose_trials(len(samples), wanted, fitted)
    for_layers = set(trials[:affordable])

    def compare(job: tuple[Sequence[Trial], Batch], ran: Ran) -> tuple[Compared, list[bool]]:
        own, batch = job
        layers = list(pairing.links.values()) if own[0] in for_layers else []
        unseen = [trial.unseen for trial in own]
        return compare_batch(pairing, batch, ran, layers, detailed), unseen

    result = Verdict.empty(pairing, varied=len(samples) >= _VARIED_SAMPLES)
    jobs = trial_batches(samples, trials, pairing.staged.batch_size)
    with progress("Comparing with the float model", len(trials)) as advance:
        for compared, unseen in pairing.staged.map(compare, jobs, lambda job: job[1].data):
            result.add(compared, unseen)
            advance(len(unseen))
    return result


def compare_batch(
    pairing: Pairing,
    batch: Batch,
    ran: Ran,
    layers: Sequence[Link] = (),
    detailed: bool = False,
) -> Compared:
    """Every output, and these layers, of one batch's tensors."""
    layers = [link for link in layers if not isinstance(link.node.op, ops.Detection | ops.ArgMax)]
    wanted = [link for link in layers if link.node.equals or link.node.inputs]
    floats, truths = pairing.references(batch, ran, wanted)
    decoded: dict[Node, Array] = {}
    errors = []
    for link in layers:
        tensors = ran.runs[link.net].tensors
        node, tensor, error = link.node, tensors[link.tensor.data_id], LayerError(link)
        values, q = link.decode(tensors), int(tensor.q[0])
        if detailed:
            decoded[node] = values
            if node.inputs and all(source in decoded for source in node.inputs):
                own = node.op.run(*(decoded[source] for source in node.inputs))
                error.alone = Difference.of(*link.comparable(values, own, q))
        if node in floats:
            step = _step(link, values, floats[node], q) if detailed else None
            error.accumulated = Difference.of(*link.comparable(values, floats[node], q), step)
        if not is_head(node):
            error.usage.add(tensor.data, link.encoding.floored)
        errors.append(error)
    names = [output.name for output in pairing.draft.outputs]
    return Compared(ran.outputs, dict(zip(names, truths, strict=True)), errors)


def _step(link: Link, values: Array, reference: Array, q: int) -> Array:
    step = link.encoding.model_step(q).astype(np.float32)
    if values.shape == reference.shape:
        return per_channel(step, values)
    return step.repeat(link.node.size // len(step))[: reference[0].size]
