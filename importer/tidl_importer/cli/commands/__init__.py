"""One module for each command, with `add_arguments` and `run`. Its docstring is its help."""
