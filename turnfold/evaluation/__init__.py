"""Measures what a context still holds."""
