from contextlib import ExitStack

import pytest

from tests.support.serving import Served


@pytest.fixture
def serve(database_url, redis_url):
    """serve(**settings) gives a running `Served`, on the database of `tf`, `sql` and `start_worker`."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Served(database_url, redis_url, **settings))


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def http(server):
    """With a key of the tenant "acme"."""
    return server.http("acme")
