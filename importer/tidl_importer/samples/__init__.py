"""Frames from raw files, images and video, and what is done to their pixels."""
