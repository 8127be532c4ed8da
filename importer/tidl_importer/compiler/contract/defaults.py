"""Stopping an import when the model fits another order, mean or scale than it is given."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from tidl_importer.compiler.contract.probe import Evidence, Probe, Response
from tidl_importer.config.keys import ImportConfig
from tidl_importer.frontends.model import Model
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.labels import with_folder_labels
from tidl_importer.samples.listing import Kind
from tidl_importer.samples.scenes import distinct_scenes, views
from tidl_importer.samples.store import FrameStore
from tidl_proto.errors import InputError
from tidl_sim.fixed import Array
from tidl_sim.parallel import in_batches

# Each feed that is tried gets about this much arithmetic, and this many pixels.
_MACS, _PIXELS = 5e9, 2e7
# Twice the scenes that evidence needs, and as many as keep a small model's trial quick.
_FEWEST_FRAMES, _MOST_FRAMES = 24, 256
# With fewer scenes than this, even a wrong colour order seldom shows clearly.
_ENOUGH_SCENES = 48
# Bounds the memory that the float model's tensors take.
_FRAMES_AT_ONCE = 8
_IMAGENET_MEAN = {"RGB": (123.675, 116.28, 103.53), "BGR": (103.53, 116.28, 123.675)}
# For 0..1, for -1..1, and ImageNet's deviation.
_DIVISORS = (255, 127.5, 57.6)
# A stated scale is tried only against usual ones that differ from it by more than this factor.
_FAR_SCALE = 5


@dataclass(frozen=True)
class Feeding:
    """Changes to a contract; the defaults change nothing."""

    swapped: bool = False
    mean: tuple[float, ...] = ()
    divisor: float | None = None

    def values(self, contract: Contract, pixels: Array) -> Array:
        if self.mean:
            contract = replace(contract, mean=np.reshape(self.mean, (-1, 1, 1)))
        if self.divisor:
            contract = replace(contract, scale=np.full((1, 1, 1), 1 / self.divisor))
        return contract.exact(pixels[:, ::-1] if self.swapped else pixels, raw=False)

    def lines(self) -> list[str]:
        """The mean and scale, as a config states them."""
        lines = ["inMean = " + " ".join(f"{value:g}" for value in self.mean)] if self.mean else []
        if self.divisor:
            lines.append("inScale = 1" if self.divisor == 1 else f"inScale = 1/{self.divisor:g}")
        return lines


class Trial:
    """The model's responses to the samples' distinct scenes, fed in different ways."""

    def __init__(self, config: ImportConfig, probe: Probe, store: FrameStore) -> None:
        self.probe, self.contract = probe, store.reader.contracts[0]
        size = np.prod(self.contract.shape)
        affordable = int(min(_MACS / max(probe.macs, 1), _PIXELS / size, _MOST_FRAMES))
        frames = max(affordable, _FEWEST_FRAMES) if probe.scores else _FEWEST_FRAMES
        indexes = store.spread(frames)
        pixels = store.batch(indexes).pixels[0]
        scenes = distinct_scenes(pixels)  # frames of one scene are one piece of evidence
        self.labels = _labels(config, store, probe)[indexes][scenes]
        self.scenes, self.pixels = len(scenes), pixels[scenes]
        self.has_few_scenes = self.scenes < min(_ENOUGH_SCENES, frames)
        if self.has_few_scenes and probe.scores and probe.trained:
            count = min(frames, _ENOUGH_SCENES) // self.scenes
            self.pixels = np.concatenate(list(islice(views(self.pixels), count)))
        self._responses: dict[Feeding, Response] = {}

    def response(self, feed: Feeding) -> Response:
        if feed not in self._responses:
            parts = in_batches(range(len(self.pixels)), _FRAMES_AT_ONCE)
            batches = (feed.values(self.contract, self.pixels[list(part)]) for part in parts)
            self._responses[feed] = self.probe.respond(batches, self.scenes)
        return self._responses[feed]

    def prefers(self, feed: Feeding, to: Feeding, leaning: bool = False) -> Evidence | None:
        return self.probe.prefers(self.response(feed), self.response(to), self.labels, leaning)


def question_defaults(config: ImportConfig, model: Model, store: FrameStore) -> None:
    """Of the keys that are set, only a scale is questioned. A model with several inputs is not."""
    contract, *others = store.reader.contracts
    if others:
        return
    (source,) = (node for node in model.graph.inputs if node.name == contract.name)
    probe, raw = Probe(model.graph, source), store.is_raw(0)
    may_swap = contract.shape[0] == 3 and not config.colour_order
    feeds = _normalisations(contract, raw)
    doubts_scale = contract.scale_is_stated and config.sample_checks and probe.trained
    if not probe.graph.nodes or not (feeds or may_swap or doubts_scale):
        return
    trial = Trial(config, probe, store)
    if doubts_scale:
        _question_stated_scale(config, trial, raw)
    pictures = all(entry.kind in (Kind.IMAGE, Kind.VIDEO) for entry in store.entries)
    if found := _best_feed(trial, feeds, may_swap):
        raise _objection(config, contract, *found, pictures, "clearly")
    # Few scenes prove little, and the order is easy to state. A preset has stated it already.
    swapped = Feeding(swapped=True)
    asks = may_swap and trial.has_few_scenes and config.preset is None
    if asks and (evidence := trial.prefers(swapped, Feeding(), leaning=True)):
        raise _objection(config, contract, swapped, evidence, pictures, "somewhat")


def _best_feed(
    trial: Trial, feeds: list[Feeding], may_swap: bool
) -> tuple[Feeding, Evidence] | None:
    tried = [*feeds, Feeding(swapped=True)] if may_swap else feeds
    found = [(feed, evidence) for feed in tried if (evidence := trial.prefers(feed, Feeding()))]
    if not found:
        return None
    feed, evidence = max(found, key=lambda pair: pair[1].gain)
    # A wrong mean or scale can hide a wrong order.
    both = replace(feed, swapped=True)
    if may_swap and not feed.swapped and trial.prefers(both, feed):
        better = trial.prefers(both, Feeding())
        return (both, better) if better else (feed, evidence)
    return feed, evidence


def _question_stated_scale(config: ImportConfig, trial: Trial, raw: bool) -> None:
    contract, present = trial.contract, trial.response(Feeding())
    usual = [Feeding(divisor=1), *_normalisations(replace(contract, scale_is_default=True), raw)]
    scale = float(np.abs(contract.scale).mean())
    far = [f for f in usual if f.divisor and not 1 / _FAR_SCALE < scale * f.divisor < _FAR_SCALE]
    found = [(f, why) for f in far if (why := trial.probe.mends(trial.response(f), present))]
    if not found:
        return
    feed, evidence = max(found, key=lambda pair: pair[1].gain)
    keys = " and ".join(key for key in ("inScale", "inQuantFactor") if config.has(key))
    raise InputError(
        config.file,
        f"the model does not work with each pixel multiplied by {scale:.3g} (from {keys}): with a"
        f" usual scale, {_change(evidence)}",
        f"if that scale is right, set sampleChecks = 0; otherwise replace {keys} with what the"
        " model was trained with, most likely:\n" + "\n".join(feed.lines()),
    )


def _normalisations(contract: Contract, raw: bool) -> list[Feeding]:
    """The usual means and scales, in place of those that nothing gave."""
    # The application has already centred signed raw frames.
    open_mean = contract.mean_is_default and not (raw and contract.signed)
    middle: tuple[float, ...] = (127.5,)
    imagenet = _IMAGENET_MEAN[contract.order] if contract.shape[0] == 3 else middle
    if contract.scale_is_default and open_mean:
        means = ((), middle, imagenet)
        scaled = [Feeding(mean=mean, divisor=d) for mean, d in zip(means, _DIVISORS, strict=True)]
        return [Feeding(mean=imagenet), *scaled]
    if contract.scale_is_default:
        return [Feeding(divisor=divisor) for divisor in _DIVISORS]
    if open_mean:
        # Models that divide by 127.5 or more are centred on the middle grey, if at all.
        return [Feeding(mean=middle if contract.scale.max() < 1 / 100 else imagenet)]
    return []


def _labels(config: ImportConfig, store: FrameStore, probe: Probe) -> Array:
    """Each frame's class, or -1."""
    labels = store.labels
    if probe.scores and len(store.entries) == len(store):
        source = config.samples
        entries = with_folder_labels(source, list(store.entries), probe.scores.size, [])
        labels = [entry.label for entry in entries]
    return np.array([-1 if label is None else label for label in labels])


def _objection(
    config: ImportConfig,
    contract: Contract,
    feed: Feeding,
    evidence: Evidence,
    pictures: bool,
    how: str,
) -> InputError:
    changes, kept = [], []
    if feed.swapped:
        other = contract.order[::-1]
        if pictures:
            changes.append(f"inDataFormat = {other}")
        else:
            changes.append("# save the samples with their planes in the reverse order")
        kept.append(f"inDataFormat = {contract.order}")
    if feed.mean:
        kept.append("inMean = 0")
    if feed.divisor:
        kept.append("inScale = 1")
    return InputError(
        config.file,
        f"the model fits other pre-processing {how} better: {_change(evidence)}",
        f"if the present settings are right, state them ({'; '.join(kept)}); otherwise give what"
        " the model was trained with, most likely:\n" + "\n".join(changes + feed.lines()),
    )


def _change(evidence: Evidence) -> str:
    return f"{evidence.witness.value} goes from {evidence.before:.3g} to {evidence.after:.3g}"
