"""Loaded into a run's workers as a plugin, this takes their sweep out."""

from turnfold.worker.sweeper import Sweeper

assert callable(Sweeper.sweep)
Sweeper.sweep = lambda self: 1.0
