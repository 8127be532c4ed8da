"""An import that is fit to deploy, with the frames for its selftest."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidl_importer.bundle.load import Bundle, load_bundle
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.manifest import ProgramInfo, TaskInfo, beside, net_beside
from tidl_sim.fixed import Array, byte_type

# Moving ranges show from a core's second frame on, and more with each frame.
SELFTEST_FRAMES = 6


@dataclass(frozen=True)
class Source:
    net: Path
    params: Path
    bundle: Bundle
    task: TaskInfo
    # The file of the user's own decoder.
    decoder: Path | None
    # Some real frames, as bytes for each of the model's inputs. There may be none.
    examples: list[Array]

    def __post_init__(self) -> None:
        if self.bundle.manifests[0].rejected:
            hint = "put right what `tidl import` reported, and deploy the convert.txt"
            raise InputError(self.net, "failed its check against the float model", hint)

    @property
    def program(self) -> ProgramInfo:
        return self.bundle.manifests[0].program

    @property
    def binaries(self) -> list[tuple[Path, Path]]:
        folder, later = self.net.parent, self.program.nets[1:]
        return [(self.net, self.params), *((folder / s.net, folder / s.params) for s in later)]

    @property
    def files(self) -> list[Path]:
        binaries = [path for pair in self.binaries for path in pair]
        return [beside(self.net), *binaries, *filter(None, [self.decoder])]

    def selftest_frames(self) -> list[Array]:
        """The examples, after as much noise as it takes to make up the number."""
        random, frames = np.random.default_rng(0), []
        for info, real in zip(self.program.inputs, self.examples, strict=True):
            shape = (max(SELFTEST_FRAMES - len(real), 0), *info.shape)
            noise = random.integers(0, 256, shape, np.uint8).view(byte_type(info.signed))
            frames.append(np.concatenate([noise, real])[-SELFTEST_FRAMES:])
        return frames


def source_of_json(path: Path) -> Source:
    net = net_beside(path)
    bundle = load_bundle(net)
    manifest = bundle.manifests[0]
    task, decoder = manifest.program.task, None
    if task.function:
        decoder = net.parent / Path(task.function.rpartition(":")[0]).name
        if not decoder.is_file():
            hint = "copy it there, or deploy the convert.txt"
            raise InputError(decoder, f"is the decoder that {path} names, and does not exist", hint)
    params = net.parent / manifest.params_file
    return Source(net, params, bundle, task, decoder, _examples(net, manifest.program))


def _examples(net: Path, program: ProgramInfo) -> list[Array]:
    """From the import's example input, where that holds the model's own inputs."""
    ports, path = program.nets[0].inputs, beside(net, "input.y")
    found = [np.zeros((0, *info.shape), byte_type(info.signed)) for info in program.inputs]
    if [port.tensor for port in ports] != list(range(len(found))) or not path.is_file():
        return found
    data = np.frombuffer(read_bytes(path), np.uint8)
    sizes = [math.prod(port.stored_shape) for port in ports]
    if not data.size or data.size % sum(sizes):
        return found
    parts = np.split(data.reshape(-1, sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
    # A grey input is stored with a second plane, which is left out.
    return [
        part[:, : math.prod(info.shape)].reshape(-1, *info.shape).view(byte_type(info.signed))
        for part, info in zip(parts, program.inputs, strict=True)
    ]
