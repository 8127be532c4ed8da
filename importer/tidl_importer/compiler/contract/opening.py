"""The samples that a convert.txt names."""

from collections.abc import Sequence

from tidl_importer.compiler.contract.questioning import question_defaults
from tidl_importer.config.settings import Settings
from tidl_importer.frontends.model import Model
from tidl_importer.progress import Progress
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.inspection import inspect_samples
from tidl_importer.samples.listing import Entry, Kind, list_samples
from tidl_importer.samples.reading import Reader
from tidl_importer.samples.store import FrameStore
from tidl_proto.config import Config

MAX_CROPS = 1000


def sample_entries(config: Config) -> list[Entry]:
    source = config.required_path("sampleInData")
    return list_samples(source, config.flag("rawSampleInData"), config.notes)


def are_raw(entries: Sequence[Entry]) -> bool:
    return all(entry.kind is Kind.RAW for entry in entries)


def open_samples(
    settings: Settings,
    model: Model,
    entries: Sequence[Entry],
    contracts: Sequence[Contract],
    progress: Progress,
) -> FrameStore:
    config = settings.config
    rates = config.numbers("sampleFrameRate")
    if len(rates) > 1 or min(rates, default=1) <= 0:
        raise config.error("sampleFrameRate", "is not one positive number", "give frames a second")
    reader = Reader(
        contracts,
        config.integer("numSampleInData", 1),
        next(iter(rates), None),
        config.integer_or("sampleCrops", 0, 0, MAX_CROPS),
        bool(config.flag("sampleMirror")),
        config.integer_or("sampleSeed", 0),
        2 if config.text("inNumChannels") == "2" else None,
    )
    if reader.crops and all(entry.kind in (Kind.RAW, Kind.ARRAY) for entry in entries):
        raise config.error(
            "sampleCrops",
            "needs images or a video; raw frames and arrays cannot be cropped",
            "remove it",
        )
    store = FrameStore(reader, entries, config.required_path("sampleInData"), progress)
    try:
        store.warnings += inspect_samples(config, store)
        question_defaults(config, model, store)
    except BaseException:
        store.close()
        raise
    return store
