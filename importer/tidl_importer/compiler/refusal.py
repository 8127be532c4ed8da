"""Why a model cannot be imported, with the layers grouped by cause."""

from tidl_importer.compiler.cutting import Cut
from tidl_importer.device.limits import Violation
from tidl_proto.errors import InputError

# A cause that many layers share is shown for the first few.
_LAYERS_SHOWN = 4


class UnsupportedModelError(InputError):
    """The model does not fit the device. `reason` says why the host cannot make up for that."""

    def __init__(
        self, model: object, found: list[Violation], cut: Cut | None, reason: str = ""
    ) -> None:
        self.violations, self.cut = found, cut
        self.summary = reason or "does not fit the device"
        lines = [self.summary, *self.causes(), *([cut.advice] if cut else [])]
        super().__init__(model, "\n".join(lines))

    def causes(self) -> list[str]:
        groups: dict[tuple[str, str], dict[str, list[Violation]]] = {}
        for violation in self.violations:
            alike = groups.setdefault((violation.rule, violation.hint), {})
            alike.setdefault(violation.found, []).append(violation)
        return [_described(*cause, list(alike.values())) for cause, alike in groups.items()]

    def to_json(self) -> dict[str, object]:
        found = [violation.to_json() for violation in self.violations]
        return super().to_json() | {"violations": found, "cut": self.cut and self.cut.names}


def _described(rule: str, hint: str, kinds: list[list[Violation]]) -> str:
    """One layer of each kind comes before a second of any."""
    shown = [alike[0] for alike in kinds[: 2 * _LAYERS_SHOWN]]
    others = [violation for alike in kinds for violation in alike[1:]]
    shown += others[: max(_LAYERS_SHOWN - len(shown), 0)]
    lines = [f"{violation.source} {violation.found}" for violation in shown]
    if hidden := sum(map(len, kinds)) - len(shown):
        lines.append(f"and {hidden} more layer(s); --json lists them all")
    return "\n".join([*lines, f"  rule: {rule}", f"  hint: {hint}"])
