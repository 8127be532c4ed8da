"""Rules that merge neighbouring layers into one."""
