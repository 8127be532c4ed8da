"""Rules that say each thing in one way, whether the host or the device will compute it."""
