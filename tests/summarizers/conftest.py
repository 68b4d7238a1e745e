import pytest

from turnfold.summarizers.endpoint import Endpoint


@pytest.fixture
def endpoint(model):
    endpoint = Endpoint(model.name, base_url=model.url, api_key=model.api_key)
    yield endpoint
    endpoint.close()
