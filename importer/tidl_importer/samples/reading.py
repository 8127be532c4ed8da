"""Frames from files, one at a time. Import, simulation and evaluation all read through here."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tidl_importer.samples import decoding
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.geometry import random_crop
from tidl_importer.samples.listing import Entry, Kind
from tidl_proto.errors import InputError
from tidl_proto.files import unreadable
from tidl_sim import parallel
from tidl_sim.fixed import Array

# Enough to tell a grey file's padding planes from frames, without reading it all.
_PLANE_PAIRS_EXAMINED = 64
# Small frames are read many at a time, in bounded memory.
_RAW_CHUNK_BYTES = 1 << 20


class Origin(NamedTuple):
    """Which frame of which file. A picture also has its own height and width."""

    path: Path
    number: int = 0
    size: tuple[int, int] | None = None


class Batch(NamedTuple):
    """For each input, frames x channels x height x width: the board's bytes, and the pixels."""

    data: list[Array]
    pixels: list[Array]
    labels: list[int | None]
    raw: bool = False
    origins: Sequence[Origin] = ()

    def exact(self, contracts: Sequence[Contract]) -> list[Array]:
        return [c.exact(x, self.raw) for c, x in zip(contracts, self.pixels, strict=True)]


class Frame(NamedTuple):
    """For each input, a raw file's bytes or a picture's pixels."""

    planes: list[Array]
    raw: bool
    label: int | None = None
    origin: Origin | None = None


@dataclass
class Reader:
    contracts: Sequence[Contract]
    limit: int | None = None
    frame_rate: float | None = None
    crops: int = 0
    mirror: bool = False
    seed: int = 0
    # How many planes a grey model's raw frames have, if the config says.
    grey_planes: int | None = None
    notes: list[str] = field(default_factory=list)

    def frames(self, entries: Sequence[Entry]) -> Iterator[Frame]:
        """The first `limit` frames, each followed by its crops and mirror images."""
        for variants in islice(self._originals(entries), self.limit):
            for frame in variants:
                yield frame
                if self.mirror:
                    yield frame._replace(planes=[x[:, :, ::-1] for x in frame.planes])

    def count(self, entries: Sequence[Entry]) -> int | None:
        """How many frames there are before `limit`; None if a video makes that unknown."""
        if any(entry.kind is Kind.VIDEO for entry in entries):
            return None
        return sum(map(self._count, entries))

    def batches(self, frames: Iterable[Frame], size: int) -> Iterator[Batch]:
        for _, alike in groupby(frames, key=lambda frame: frame.raw):
            while chunk := list(islice(alike, size)):
                yield self.batch(chunk)

    def batch(self, frames: Sequence[Frame]) -> Batch:
        data, pixels = [], []
        for index, contract in enumerate(self.contracts):
            stacked = np.stack([frame.planes[index] for frame in frames])
            raw = frames[0].raw
            data.append(
                stacked.view(np.int8 if contract.signed else np.uint8)
                if raw
                else contract.to_bytes(stacked)
            )
            pixels.append(contract.pixels_of(stacked) if raw else stacked)
        origins = [frame.origin for frame in frames if frame.origin]
        return Batch(data, pixels, [frame.label for frame in frames], frames[0].raw, origins)

    def _originals(self, entries: Sequence[Entry]) -> Iterator[list[Frame]]:
        videos = sum(entry.kind is Kind.VIDEO for entry in entries)
        share = math.ceil(self.limit / videos) if self.limit and videos else None

        def read(numbered: tuple[int, Entry]) -> Iterator[list[Frame]]:
            return self._entry(*numbered, share)

        for kind, alike in groupby(enumerate(entries[: self.limit]), key=lambda item: item[1].kind):
            if kind is Kind.IMAGE:
                yield from parallel.ordered_map(lambda item: next(read(item)), alike)
            else:
                yield from chain.from_iterable(map(read, alike))

    def _entry(self, index: int, entry: Entry, share: int | None) -> Iterator[list[Frame]]:
        """Each frame of a list's line, or of a file, with its crops."""
        if len(self.contracts) == 1 or (entry.kind is Kind.RAW and not entry.others):
            note = "the list gives several paths on a line, and only the first is read"
            if entry.others and note not in self.notes:
                self.notes.append(note)
            yield from self._file(index, entry, share)
            return
        streams = [reader._file(index, part, share) for reader, part in self._by_input(entry)]
        for inputs in zip_longest(*streams):
            if None in inputs:
                cause = "and the files beside it in the list hold different numbers of frames"
                raise InputError(entry.path, cause, "give each input the same number")
            yield [
                views[0]._replace(planes=[view.planes[0] for view in views])
                for views in zip(*inputs, strict=True)
            ]

    def _by_input(self, entry: Entry) -> list[tuple["Reader", Entry]]:
        """Each input's file, and a reader for that input alone."""
        parts = [entry, *entry.others]
        if len(parts) != len(self.contracts):
            names = ", ".join(f'"{contract.name}"' for contract in self.contracts)
            raise InputError(
                entry.path,
                f"gives {len(parts)} of the frames that the model takes at once: {names}",
                "give a list file with a path for each input on every line, in that order; repeat"
                " a path to feed two inputs the same picture",
            )
        if len({part.kind is Kind.RAW for part in parts}) > 1:
            cause = "is listed in a line that mixes raw frames with pictures"
            raise InputError(entry.path, cause, "give every input the same kind")
        readers = [replace(self, contracts=[contract]) for contract in self.contracts]
        return list(zip(readers, parts, strict=True))

    def _file(self, index: int, entry: Entry, share: int | None) -> Iterator[list[Frame]]:
        path, contract = entry.path, self.contracts[0]
        match entry.kind:
            case Kind.RAW:
                for number, frame in enumerate(self._raw(entry)):
                    yield [frame._replace(origin=Origin(path, number))]
            case Kind.ARRAY:
                for number, values in enumerate(decoding.array_frames(path, contract.shape)):
                    pixels = decoding.eight_bit_array(values, contract.pixel_max, path)
                    yield [Frame([pixels], False, entry.label, Origin(path, number))]
            case Kind.IMAGE:
                values = decoding.decode_image(path)
                picture = decoding.eight_bit_picture(values, contract.pixel_max, path)
                yield self._variants(picture, entry, (index, 0))
            case Kind.VIDEO:
                for number, picture in enumerate(
                    decoding.decode_video(path, share, self.frame_rate)
                ):
                    yield self._variants(picture, entry, (index, number))

    def _count(self, entry: Entry) -> int:
        if entry.kind is Kind.ARRAY:
            return len(decoding.array_frames(entry.path, self.contracts[0].shape))
        if entry.kind is Kind.RAW:
            reader = replace(self, contracts=self.contracts[:1]) if entry.others else self
            return reader._raw_layout(entry.path)[0]
        return 1

    def _variants(self, picture: Array, entry: Entry, place: tuple[int, int]) -> list[Frame]:
        def planes(contract: Contract, view: Array) -> Array:
            if contract.shape[0] > 3:
                cause = (
                    f'is a picture, and the input "{contract.name}" has {contract.shape[0]}'
                    " channels"
                )
                raise InputError(entry.path, cause, "give raw planar frames, or .npy arrays")
            return contract.planes_of(view)

        random = np.random.default_rng([self.seed, *place]) if self.crops else None
        views = [picture, *(random_crop(picture, random) for _ in range(self.crops) if random)]
        return [
            Frame(
                [planes(c, view) for c in self.contracts],
                False,
                entry.label,
                Origin(entry.path, place[1], view.shape[:2]),
            )
            for view in views
        ]

    def _raw(self, entry: Entry) -> Iterator[Frame]:
        _, stride = self._raw_layout(entry.path)
        ends = np.cumsum([math.prod(contract.shape) for contract in self.contracts])
        with entry.path.open("rb") as stream:
            while chunk := stream.read(stride * max(_RAW_CHUNK_BYTES // stride, 1)):
                rows = np.frombuffer(chunk, np.uint8).reshape(-1, stride)
                inputs = np.split(rows, ends, axis=1)
                inputs = [
                    x.reshape(-1, *c.shape) for x, c in zip(inputs, self.contracts, strict=False)
                ]
                yield from (
                    Frame(list(planes), True, entry.label) for planes in zip(*inputs, strict=True)
                )

    def _raw_layout(self, path: Path) -> tuple[int, int]:
        """The number of frames in a raw file, and the bytes from one to the next."""
        size = sum(math.prod(contract.shape) for contract in self.contracts)
        try:
            total = path.stat().st_size
            with path.open("rb") as stream:
                start = stream.read(min(2 * size * _PLANE_PAIRS_EXAMINED, total))
        except OSError as error:
            raise unreadable(path, error) from None
        if not total or total % size:
            shapes = " + ".join("x".join(map(str, c.shape)) for c in self.contracts)
            raise InputError(
                path,
                f"is {total:,} bytes: {total // size} whole frame(s) of {size:,} ({shapes}) and"
                f" {total % size:,} bytes over",
                "a raw frame is one byte for each value, plane after plane, with no header",
            )
        if [c.shape[0] for c in self.contracts] == [1] and total % (2 * size) == 0:
            pairs = np.frombuffer(start, np.uint8).reshape(-1, 2, size)
            if self._has_two_planes(pairs, total // size, path):
                size *= 2
        return total // size, size

    def _has_two_planes(self, pairs: Array, planes: int, path: Path) -> bool:
        """TI's grey frames have a second plane, which is usually blank or a copy of the first."""
        first, second = pairs[:, 0], pairs[:, 1]
        if self.grey_planes == 1:
            return False
        filler = not np.ptp(second, axis=1).any() or bool((first == second).all())
        if self.limit == planes and not (filler and self.grey_planes):
            return False
        two = filler or (self.grey_planes == 2 and self.limit == planes // 2)
        note = (
            f"{path} is read as {planes // 2 if two else planes} frame(s) of"
            f" {'two planes' if two else 'one plane'}"
        )
        if (two or self.grey_planes) and note not in self.notes and len(self.notes) < 3:
            self.notes.append(note)
        return two
