"""Results as strict JSON."""

import json
import math
from collections.abc import Iterator
from typing import Any


def to_json_text(value: Any, indent: int | None = None) -> str:
    return json.dumps(_plain(value), indent=indent)


def json_pieces(fields: dict[str, Any]) -> Iterator[str]:
    """One object, indented. A value that is an iterator becomes a list that is never held whole."""
    for number, (key, value) in enumerate(fields.items()):
        yield f"{',' if number else '{'}\n  {json.dumps(key)}: "
        if isinstance(value, Iterator):
            yield "["
            for index, item in enumerate(value):
                yield f"{',' if index else ''}\n    {to_json_text(item)}"
            yield "\n  ]"
        else:
            yield to_json_text(value, indent=2).replace("\n", "\n  ")
    yield "\n}\n"


def _plain(value: Any) -> Any:
    """numpy's numbers become Python's, and those that JSON lacks become null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
