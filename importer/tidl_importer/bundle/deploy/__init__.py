"""The folder that goes to the board."""
