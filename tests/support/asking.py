"""What the tests ask of an endpoint, and the error that comes back."""

import pytest

from turnfold.errors import ModelError

ASK = [{"role": "system", "content": "Summarize."}, {"role": "user", "content": "my secret diary"}]
LONG = [{"role": "user", "content": "word " * 6000}]
SCHEMA = {"type": "object"}


def failure(endpoint, messages=ASK, **options):
    with pytest.raises(ModelError) as caught:
        endpoint.complete(messages, max_tokens=100, **options)
    return caught.value
