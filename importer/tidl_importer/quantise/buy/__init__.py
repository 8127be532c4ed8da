"""Buying accuracy with board time: copies of noisy channels, more ramps, and wider weights."""
