"""Whether a model fits the device, without weights or samples."""

import re
from dataclasses import dataclass, replace
from glob import glob
from pathlib import Path
from typing import Any

from tidl_importer.api.importing import rewrites_json
from tidl_importer.bundle.write import Destination
from tidl_importer.compiler.contract.opening import open_samples, sample_entries
from tidl_importer.compiler.draft import Prepared, prepare
from tidl_importer.compiler.pipeline import input_files
from tidl_importer.config.settings import KEYS, Settings
from tidl_importer.device import cost
from tidl_importer.frontends import ModelType
from tidl_importer.present.net import NetView
from tidl_importer.progress import silent
from tidl_proto.config import Config, Overrides, Setting
from tidl_proto.errors import Place
from tidl_proto.files import read_text

_CONFIG_LINE = re.compile(r"^[ \t]*inputNetFile[ \t]*=", re.IGNORECASE | re.MULTILINE)
_INPUT_KEY = re.compile(r"in(Mean|Scale|Element|Quant|Data|Resize)|resize|preProc", re.IGNORECASE)


@dataclass
class CheckResult:
    prepared: Prepared
    view: NetView | None

    @property
    def ok(self) -> bool:
        """Whether the model fits."""
        return self.view is not None

    def to_json(self) -> dict[str, Any]:
        prepared = self.prepared
        return {
            "ok": self.ok,
            "violations": [violation.to_json() for violation in prepared.violations],
            "cut": prepared.cut and prepared.cut.names,
            "rewrites": rewrites_json(prepared),
            "assumptions": prepared.assumptions if self.view else [],
            "warnings": prepared.warnings,
            **(self.view.to_json() if self.view else {}),
        }


def check_model(model: Path | str, overrides: Overrides | None = None) -> CheckResult:
    """`model` is a model file, or a convert.txt that names one."""
    path = Path(model)
    if _is_config(path, overrides):
        prepared = _check_config(Settings.read(path, overrides))
    else:
        named = {"inputNetFile": Setting(f'"{path}"', Place(str(path)))}
        settings = Settings.of(Config(path, named).override(KEYS, overrides))
        # A bare model has no pre-processing to check, unless `overrides` states some.
        states_input = any(_INPUT_KEY.match(key.strip()) for key in overrides or {})
        prepared = prepare(settings, [] if states_input else None)
    if prepared.violations:
        return CheckResult(prepared, None)
    net, densities = prepared.lowered.net, prepared.lowered.densities()
    return CheckResult(prepared, NetView(net, prepared.names, cost.estimate(net, densities)))


def _is_config(path: Path, overrides: Overrides | None) -> bool:
    is_text = ModelType.of(path) is ModelType.CAFFE and path.suffix.lower() != ".caffemodel"
    typed = any(key.lower() == "modeltype" for key in overrides or {})
    if not is_text or (typed and path.suffix != ".txt"):
        return False
    return bool(_CONFIG_LINE.search(read_text(path)))


def _check_config(settings: Settings) -> Prepared:
    """The import's own first steps, as far as the files that are there allow."""
    config, weights = settings.config, settings.weights
    if weights and not weights.exists():
        config.notes.append(f"{weights} does not exist; checked without it")
        settings = replace(settings, weights=None)
    samples = config.path("sampleInData")
    has_samples = samples and (samples.exists() or glob(str(samples), recursive=True))
    if samples and not has_samples:
        config.notes.append(f"{samples} does not exist; checked without it")
    entries = sample_entries(config) if has_samples else []
    prepared = prepare(settings, entries)
    has_weights = settings.weights or settings.model_type is not ModelType.CAFFE
    if entries and has_weights and not prepared.violations:
        if config.text("outputNetFile") or config.text("outputParamsFile"):
            Destination.of(config).check(input_files(prepared, entries))
        with open_samples(settings, prepared.model, entries, prepared.contracts, silent) as frames:
            prepared.warnings += frames.warnings
    return prepared
