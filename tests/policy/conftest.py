import pytest

from turnfold.policy import registry


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "STEPS", dict(registry.STEPS))
    monkeypatch.setattr(registry, "SELECTORS", dict(registry.SELECTORS))
