"""convert.txt, as typed settings."""
