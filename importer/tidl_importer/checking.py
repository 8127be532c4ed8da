"""Whether a model fits the device, without weights or samples."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tidl_importer.frontends import ModelType
from tidl_importer.preparation import Prepared, prepare
from tidl_importer.results import rewrites_json
from tidl_importer.settings import KEYS, Settings
from tidl_importer.target import cost
from tidl_importer.viewing import NetView
from tidl_proto.config import Config, Overrides, Setting
from tidl_proto.errors import Place
from tidl_proto.files import read_text

_CONFIG_LINE = re.compile(r"^[ \t]*inputNetFile[ \t]*=", re.IGNORECASE | re.MULTILINE)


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
    is_text = ModelType.of(path) is ModelType.CAFFE and path.suffix.lower() != ".caffemodel"
    typed = any(key.lower() == "modeltype" for key in overrides or {})
    if is_text and not (typed and path.suffix != ".txt") and _CONFIG_LINE.search(read_text(path)):
        settings = Settings.read(path, overrides)
        if settings.weights and not settings.weights.exists():
            settings.config.notes.append(f"{settings.weights} does not exist; checked without it")
            settings = replace(settings, weights=None)
    else:
        named = {"inputNetFile": Setting(f'"{path}"', Place(str(path)))}
        settings = Settings.of(Config(path, named).override(KEYS, overrides))
    prepared = prepare(settings)
    if prepared.violations:
        return CheckResult(prepared, None)
    net, densities = prepared.lowered.net, prepared.lowered.densities()
    return CheckResult(prepared, NetView(net, prepared.names, cost.estimate(net, densities)))
