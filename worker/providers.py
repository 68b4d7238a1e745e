"""The endpoints that this worker can call, and which of them a fold may have."""

from turnfold.errors import ModelError
from turnfold.policy.endpoints import DEFAULT_ENDPOINT
from turnfold.settings import LOCAL_MODEL, Settings
from turnfold.storage.database import Database
from turnfold.storage.lanes import Claim
from turnfold.storage.queries import Record
from turnfold.summarizers.declared import PREFIX, declared_endpoints
from turnfold.worker.meter import Meter
from turnfold.worker.quota import Provider


class Providers:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.meter = Meter(database)
        self._declared = {each.name: each for each in declared_endpoints(settings)}
        self._called = {
            name: Provider(each, endpoint, database, self.meter)
            for name, each in self._declared.items()
            if (endpoint := each.connect())
        }
        self.quotas = {
            name: provider.settings.calls_per_minute
            for name, provider in self._called.items()
            if provider.settings.calls_per_minute is not None
        }

    def of(self, claim: Claim) -> Provider | None:
        """None stands for the local summarizer. No endpoint ever stands in for another."""
        declared = self._declared.get(claim.endpoint)
        if declared is None or not declared.admits(claim.tenant, claim.tenants_endpoint):
            raise ModelError(_refusal(claim), "endpoint")
        return self._called.get(claim.endpoint)

    def model_name(self, name: str = DEFAULT_ENDPOINT) -> str:
        return self._called[name].endpoint.name if name in self._called else LOCAL_MODEL

    def named(self) -> dict[str, Record]:
        """What others may know of the endpoints besides the default one."""
        return {
            name: {"model": self.model_name(name), "calls_per_minute": self.quotas.get(name)}
            for name in self._declared
            if name != DEFAULT_ENDPOINT
        }

    def learned(self) -> list[str]:
        return [line for provider in self._called.values() for line in provider.learned()]


def _refusal(claim: Claim) -> str:
    """The same for an unknown name and for another tenant's, since the tenant can read it."""
    variable = f"{PREFIX}{claim.endpoint.upper()}"
    fix = f"Correct the name, or give the workers {variable}_MODEL, _URL, _KEY and _TENANTS."
    if claim.endpoint == DEFAULT_ENDPOINT:
        fix = "Remove `endpoint` from the policy, and the tenant's own is used."
    return f"the worker has no endpoint named {claim.endpoint!r} that this tenant may use. {fix}"
