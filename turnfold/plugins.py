"""Imports the modules that register an application's steps and selectors."""

from functools import cache
from importlib import import_module
from importlib.metadata import entry_points

from turnfold.errors import InvalidSettings

ENTRY_POINTS = "turnfold.plugins"


@cache
def load_plugins(modules: str) -> None:
    """`modules` is the setting TURNFOLD_PLUGINS: names parted by commas."""
    installed = [entry.module for entry in entry_points(group=ENTRY_POINTS)]
    for name in [*installed, *modules.replace(",", " ").split()]:
        try:
            import_module(name)
        except ImportError as error:
            raise InvalidSettings(
                f"the plugin {name!r} cannot be imported: {error}. Install it, or add it to PYTHONPATH."
            ) from error
