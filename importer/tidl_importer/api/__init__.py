"""The functions of docs/python.md, one module for each."""
