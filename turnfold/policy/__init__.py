"""Policies and the engine that applies them. No I/O."""
