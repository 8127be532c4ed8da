"""Results as strict JSON."""

import json
import math
from typing import Any


def to_json_text(value: Any, indent: int | None = None) -> str:
    return json.dumps(_plain(value), indent=indent)


def _plain(value: Any) -> Any:
    """numpy's numbers become Python's, and those that JSON lacks become null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
