"""Turns what was read into a request that its provider accepts."""
