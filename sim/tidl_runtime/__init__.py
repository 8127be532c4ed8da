"""What also runs on the board's ARM core.

It needs only Python 3.7 and numpy 1.16, and imports nothing from the project's other packages.
"""
