"""Tiny nets with which a board settles what the simulator assumes, and their verdicts."""
