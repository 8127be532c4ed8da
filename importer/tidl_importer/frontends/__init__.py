"""Model files to float graphs."""

from tidl_importer.frontends.formats import ModelType, load_model

__all__ = ["ModelType", "load_model"]
