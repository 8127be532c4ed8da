"""The files that an import leaves: making, writing and loading them."""
