"""What an import and a check return."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tidl_importer.compiler.draft import Prepared
from tidl_importer.device import cost
from tidl_importer.present.net import NetView
from tidl_importer.quantise.fit import Quantised
from tidl_importer.verify.pairing import Pairing
from tidl_importer.verify.verdict import Measurement
from tidl_proto.manifest import Manifest
from tidl_proto.params_layout import weight_densities


@dataclass
class ImportResult:
    quantised: Quantised
    measurement: Measurement
    view: NetView
    frames: int
    files: dict[str, Path]
    inexact: list[str]
    warnings: list[str]

    @property
    def ok(self) -> bool:
        """Whether the binaries match the float model."""
        return self.measurement.matches

    @property
    def prepared(self) -> Prepared:
        return self.measurement.pairing.prepared

    @property
    def manifest(self) -> Manifest:
        assert self.measurement.pairing.manifest
        return self.measurement.pairing.manifest

    def errors(self) -> dict[int, float]:
        """Each measured record's SQNR against the float model, in dB."""
        layers = (x for x in self.measurement.layers.values() if x.is_measured)
        return {layer.link.index: layer.accumulated.sqnr for layer in layers}

    def to_json(self) -> dict[str, Any]:
        bad, errors, view = self.measurement.cause, self.errors(), self.view.to_json()
        for layer in view["layers"]:
            layer["sqnr_db"] = errors.get(layer["index"])
        return {
            "ok": self.ok,
            "first_bad_layer": bad and bad.link.name,
            "failures": [failure._asdict() for failure in self.measurement.failures],
            "files": {role: str(path) for role, path in self.files.items()},
            "frames": self.frames,
            "frames_compared": self.measurement.frames,
            "frames_unseen": self.measurement.unseen_frames,
            "agreement": {score.name: score.figures() for score in self.measurement.scores},
            "agreement_unseen": {s.name: s.figures() for s in self.measurement.unseen_scores},
            "inputs": [asdict(info) for info in self.manifest.inputs],
            "outputs": [asdict(info) for info in self.manifest.outputs],
            "rewrites": rewrites_json(self.prepared),
            "inexact": self.inexact,
            "left_for_host": self.manifest.left_for_host,
            "skipped_steps": [step.value for step in self.quantised.skipped],
            "assumptions": self.manifest.assumptions,
            "warnings": self.warnings,
            **{key: view[key] for key in ("layout", "layers", "macs", "estimate")},
        }


def written_view(pairing: Pairing, names: list[str], params: bytes) -> NetView:
    """Estimated from the stored weights, as the viewer does."""
    net = pairing.machine.net
    return NetView(net, names, cost.estimate(net, weight_densities(net, params)), pairing.manifest)


def rewrites_json(prepared: Prepared) -> list[dict[str, Any]]:
    return [
        {
            "layer": r.source.layer,
            "line": r.source.place.line,
            "rewrite": r.summary,
            "exact": r.exact,
        }
        for r in prepared.rewrites
    ]
