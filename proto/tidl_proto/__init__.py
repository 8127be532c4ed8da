"""Every file format, in both directions. Nothing here knows about graphs."""
