"""Nets as standard ONNX graphs, for `tidl export` and for running them quickly. Needs `onnx`."""
