"""Rewrites that take a model to forms that the device has."""
