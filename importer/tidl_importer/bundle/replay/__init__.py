"""Feeding written binaries as an inference config says."""
