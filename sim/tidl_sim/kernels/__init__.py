"""One integer kernel for each family of layers."""
