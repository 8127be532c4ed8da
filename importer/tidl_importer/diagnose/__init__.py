"""Naming the cause when a result, or a board's dump, is wrong."""
