"""The frames that a verdict rests on: samples, and views of them that no layer was fitted on."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from tidl_importer.samples.reading import Batch
from tidl_importer.samples.store import FrameStore
from tidl_sim.fixed import Array
from tidl_sim.parallel import in_batches

# A view moves the picture by up to this share of its side, and dims it by up to this share.
_SHIFT, _DIMMING = 0.12, 0.2


class Trial(NamedTuple):
    """One frame to judge on: a sample as it is or, with a `view` above 0, changed by that seed."""

    sample: int
    view: int
    unseen: bool


def choose_trials(total: int, wanted: int, fitted: Collection[int]) -> list[Trial]:
    """Up to half are fitted samples. Of the rest, at least half are views."""
    seen = _spread([index for index in range(total) if index in fitted], wanted // 2)
    unfitted = [index for index in range(total) if index not in fitted]
    others = _spread(unfitted, wanted // 4 if seen else wanted // 2)
    views = wanted - wanted // 2 - (len(others) if seen else 0)
    kinds = (
        [Trial(index, 0, unseen=False) for index in seen],
        [Trial(index, 0, unseen=True) for index in others],
        [Trial(number * total // views, number + 1, unseen=True) for number in range(views)],
    )
    # Mixed, so that any leading part of the list holds every kind.
    return [trial for trial in chain(*zip_longest(*kinds)) if trial]


def trial_batches(
    samples: FrameStore, trials: Sequence[Trial], size: int
) -> Iterator[tuple[Sequence[Trial], Batch]]:
    contracts = samples.reader.contracts
    for positions in in_batches(range(len(trials)), size):
        own = [trials[position] for position in positions]
        batch = samples.batch([trial.sample for trial in own])
        data, pixels = [x.copy() for x in batch.data], [x.copy() for x in batch.pixels]
        for row, trial in enumerate(own):
            for index, contract in enumerate(contracts if trial.view else []):
                pixels[index][row] = _view(pixels[index][row], trial.view)
                data[index][row] = contract.to_bytes(pixels[index][row])
        yield own, batch._replace(data=data, pixels=pixels)


def _spread(indexes: list[int], most: int) -> list[int]:
    count = min(len(indexes), most)
    return [indexes[number * len(indexes) // count] for number in range(count)]


def _view(planes: Array, seed: int) -> Array:
    """Shifted, mirrored if the seed is odd, and at full brightness or somewhat under it."""
    random = np.random.default_rng(seed)
    for axis in (1, 2):
        side = planes.shape[axis]
        shift = round(random.uniform(-_SHIFT, _SHIFT) * side)
        places = np.abs(np.arange(side) + shift)
        planes = planes.take(np.minimum(places, 2 * (side - 1) - places), axis)
    if seed % 2:
        planes = planes[:, :, ::-1]
    gain = random.uniform(1 - _DIMMING, 1)
    if planes.dtype == np.uint8:
        gain *= 255 / max(int(planes.max()), 1)
    return np.rint(planes * gain).astype(planes.dtype)
