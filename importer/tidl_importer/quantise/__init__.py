"""From a legal float graph and sample frames to integer weights, Q-factors and ranges."""
