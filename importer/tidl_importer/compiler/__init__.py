"""From a model and its samples to quantised records."""
