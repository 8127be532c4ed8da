"""Settling how a model's outputs become answers, from the config and the outputs themselves."""
