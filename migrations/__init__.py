"""Creates and upgrades the schema `turnfold`."""

from turnfold.migrations.runner import downgrade, latest_revision, migrate

__all__ = ["downgrade", "latest_revision", "migrate"]
