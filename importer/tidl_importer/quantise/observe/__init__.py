"""What the float graph does on the samples: distinct scenes, statistics and sensitivity."""
