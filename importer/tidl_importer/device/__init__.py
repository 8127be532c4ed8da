"""The device: its limits, its records, its cores and their cost."""
