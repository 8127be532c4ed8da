"""Builders of small models, and independent runtimes to check them with."""
