"""The samples that a convert.txt names."""

from collections.abc import Sequence

from tidl_importer.compiler.contract.defaults import question_defaults
from tidl_importer.config.keys import ImportConfig
from tidl_importer.config.settings import Settings
from tidl_importer.frontends.model import Model
from tidl_importer.progress import Progress
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.inspection import oddities, refuse_misread, signs_are_hidden
from tidl_importer.samples.listing import Entry, Kind, list_samples
from tidl_importer.samples.reading import Reader
from tidl_importer.samples.store import FrameStore


def sample_entries(config: ImportConfig) -> list[Entry]:
    return list_samples(config.samples, config.raw_samples, config.notes)


def open_samples(
    settings: Settings,
    model: Model,
    entries: Sequence[Entry],
    contracts: Sequence[Contract],
    progress: Progress,
) -> FrameStore:
    config = settings.config
    grey_planes = 2 if config.channels == 2 else None
    reader = Reader(
        contracts,
        config.sample_limit,
        config.frame_rate,
        config.crops,
        config.mirror,
        config.seed,
        grey_planes,
    )
    if reader.crops and all(entry.kind in (Kind.RAW, Kind.ARRAY) for entry in entries):
        raise config.error(
            "sampleCrops",
            "needs images or a video; raw frames and arrays cannot be cropped",
            "remove it",
        )
    store = FrameStore(reader, entries, config.samples, progress)
    try:
        if config.sample_checks:
            refuse_misread(store, config.samples)
            if config.signed is None and signs_are_hidden(store):
                raise config.error(
                    "inElementType",
                    "is not set, and the raw samples, which are all below 128, do not show"
                    " their sign",
                    "set it to 0 if they are plain pixels, or to 1 if the mean is already"
                    " subtracted",
                )
        store.warnings += oddities(store)
        question_defaults(config, model, store)
    except BaseException:
        store.close()
        raise
    return store
