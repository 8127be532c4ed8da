"""Where an import's files go."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tidl_importer.bundle.inference import relative
from tidl_importer.config.keys import ImportConfig
from tidl_proto.inference import is_portable
from tidl_proto.manifest import beside, digest
from tidl_proto.outputs import Outputs


@dataclass(frozen=True)
class Destination:
    net: Path
    params: Path
    # Holds the traces of the latest import, as with TI's tool, and a folder for each net's own.
    scratch: Path

    @classmethod
    def of(cls, config: ImportConfig) -> "Destination":
        return cls(config.output_net, config.output_params, config.base / "tempDir")

    @property
    def binaries(self) -> tuple[Path, Path]:
        return self.net, self.params

    @property
    def traces(self) -> Path:
        return self.scratch / self._label(self.net)

    def part(self, index: int) -> "Destination":
        """For a model's first net, or a later one."""
        if not index:
            return self
        net, params = (path.with_stem(f"{path.stem}.part{index + 1}") for path in self.binaries)
        return Destination(net, params, self.scratch)

    def rejected(self) -> "Destination":
        folder = self.scratch / "rejected"
        net, params = (folder / f"{self._label(path)}.bin" for path in self.binaries)
        return Destination(net, params, folder)

    def check(self, inputs: list[Path]) -> None:
        companions = (beside(self.net, end) for end in ("tidl.json", "infer.txt", "output.bin"))
        Outputs(inputs).check(*self.binaries, *companions)

    def _label(self, path: Path) -> str:
        """A name that no other output of this folder's imports has."""
        is_near = path.parent in (self.scratch, self.scratch.parent)
        if is_near and path.suffix == ".bin" and not path.name.startswith("."):
            return path.stem
        return _tagged(path.stem, relative(path, self.scratch))


def _tagged(stem: str, path: str) -> str:
    """The plain part of a name, with a digest of its path to tell it from others."""
    plain = re.sub(r"[^\w-]+", "_", stem, flags=re.ASCII)
    return f"{plain[:40]}-{digest(os.fsencode(path))[:8]}"


def for_tidl_api(to: Destination) -> tuple[Path, Path]:
    """The binaries' paths or, where tidl-api could not read those, the paths for copies."""
    net, params = to.binaries
    if not is_portable(net.name):
        net = net.with_name(f"{_tagged(net.stem, net.name)}.bin")
    if not is_portable(relative(params, net)):
        params = beside(net, "params.bin")
    return net, params
