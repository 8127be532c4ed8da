"""Comparing the binaries with the float model and with a board, and explaining the result."""
