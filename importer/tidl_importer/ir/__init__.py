"""The float graph: static shapes, channels first, float32, no Q."""
