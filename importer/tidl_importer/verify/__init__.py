"""The binaries on the simulator, against the float model."""
