"""Stopping an import when the model fits another order, mean or scale than the default."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tidl_importer.compiler.contract.probe import Evidence, Probe, Response
from tidl_importer.config.keys import ImportConfig
from tidl_importer.frontends.model import Model
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.labels import with_folder_labels
from tidl_importer.samples.listing import Kind
from tidl_importer.samples.scenes import distinct_scenes
from tidl_importer.samples.store import FrameStore
from tidl_proto.errors import InputError
from tidl_sim.fixed import Array

# Each feed that is tried gets about this much arithmetic, and this many pixels.
_MACS, _PIXELS = 5e9, 2e7
# Twice the scenes that evidence needs, and as many as keep a small model's trial quick.
_FEWEST_FRAMES, _MOST_FRAMES = 24, 256
# Bounds the memory that the float model's tensors take.
_FRAMES_AT_ONCE = 8
_IMAGENET_MEAN = {"RGB": (123.675, 116.28, 103.53), "BGR": (103.53, 116.28, 123.675)}
# For 0..1, for -1..1, and ImageNet's deviation.
_DIVISORS = (255, 127.5, 57.6)


@dataclass(frozen=True)
class Feed:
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


def question_defaults(config: ImportConfig, model: Model, store: FrameStore) -> None:
    """Only what no key states is questioned. A model with several inputs is not."""
    contract, *others = store.reader.contracts
    may_swap = contract.shape[0] == 3 and not config.colour_order
    feeds = _normalisations(contract, store.is_raw(0))
    if may_swap:
        feeds += [Feed(swapped=True)]
    if others or not feeds:
        return
    (source,) = (node for node in model.graph.inputs if node.name == contract.name)
    probe = Probe(model.graph, source)
    if not probe.graph.nodes:
        return
    affordable = int(min(_MACS / max(probe.macs, 1), _PIXELS / source.size, _MOST_FRAMES))
    indexes = store.spread(max(affordable, _FEWEST_FRAMES) if probe.scores else _FEWEST_FRAMES)
    pixels = store.batch(indexes).pixels[0]
    scenes = distinct_scenes(pixels)  # frames of one scene are one piece of evidence
    labels = _labels(config, store, probe)[indexes][scenes]
    pixels = pixels[scenes]

    def respond(feed: Feed) -> Response:
        starts = range(0, len(pixels), _FRAMES_AT_ONCE)
        return probe.respond(feed.values(contract, pixels[i : i + _FRAMES_AT_ONCE]) for i in starts)

    present = respond(Feed())

    def better(tried: list[Feed]) -> Iterator[tuple[Feed, Evidence]]:
        for feed in tried:
            if evidence := probe.prefers(respond(feed), present, labels):
                yield feed, evidence

    found = list(better(feeds))
    if not found:
        return
    feed, evidence = max(found, key=lambda pair: pair[1].gain)
    # A wrong mean or scale can hide a wrong order.
    if may_swap and not feed.swapped:
        both = replace(feed, swapped=True)
        if probe.prefers(respond(both), respond(feed), labels):
            feed, evidence = next(better([both]), (feed, evidence))
    pictures = all(entry.kind in (Kind.IMAGE, Kind.VIDEO) for entry in store.entries)
    raise _objection(config, contract, feed, evidence, pictures)


def _normalisations(contract: Contract, raw: bool) -> list[Feed]:
    """The usual means and scales, in place of those that nothing gave."""
    # The application has already centred signed raw frames.
    open_mean = contract.mean_is_default and not (raw and contract.signed)
    middle: tuple[float, ...] = (127.5,)
    imagenet = _IMAGENET_MEAN[contract.order] if contract.shape[0] == 3 else middle
    if contract.scale_is_default and open_mean:
        means = ((), middle, imagenet)
        scaled = [Feed(mean=mean, divisor=d) for mean, d in zip(means, _DIVISORS, strict=True)]
        return [Feed(mean=imagenet), *scaled]
    if contract.scale_is_default:
        return [Feed(divisor=divisor) for divisor in _DIVISORS]
    if open_mean:
        # Models that divide by 127.5 or more are centred on the middle grey, if at all.
        return [Feed(mean=middle if contract.scale.max() < 1 / 100 else imagenet)]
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
    config: ImportConfig, contract: Contract, feed: Feed, evidence: Evidence, pictures: bool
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
        changes.append("inMean = " + " ".join(f"{value:g}" for value in feed.mean))
        kept.append("inMean = 0")
    if feed.divisor:
        changes.append(f"inScale = 1/{feed.divisor:g}")
        kept.append("inScale = 1")
    return InputError(
        config.file,
        f"the model fits other pre-processing clearly better: {evidence.witness.value} goes from"
        f" {evidence.before:.3g} to {evidence.after:.3g}",
        f"if the present settings are right, state them ({'; '.join(kept)}); otherwise give what"
        " the model was trained with, most likely:\n" + "\n".join(changes),
    )
