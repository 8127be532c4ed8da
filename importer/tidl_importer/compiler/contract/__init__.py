"""Settling what the model is fed, from the config, the model and the samples."""
