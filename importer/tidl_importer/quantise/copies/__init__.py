"""Buying accuracy with board time: noisy channels are stored several times, and averaged."""
