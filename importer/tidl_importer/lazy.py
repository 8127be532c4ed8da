"""Names that are imported on first use, so that a command pays only for what it needs."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def loader(homes: dict[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`, given the module that holds each name."""

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(name)
        return getattr(import_module(homes[name]), name)

    return load
