import pytest

from tests.support.upstream import ScriptedUpstream


class Proxy:
    """A server with a key of the tenant "acme", and what the tests ask of it."""

    def __init__(self, server, upstream, tf):
        self.server, self.upstream, self.tf = server, upstream, tf.tenant("acme")
        self.key = server.key("acme")
        self.http = server.http(key=self.key)
        self.url = f"{server.url}/v1"

    def post(self, messages, *answers, body=None, http=None, **headers):
        """A keyword such as `max_tokens` is sent as the header X-Turnfold-Max-Tokens."""
        self.upstream.queue(*answers)
        named = {f"x-turnfold-{name.replace('_', '-')}": str(value) for name, value in headers.items()}
        json = {"model": "scripted", "messages": messages, **(body or {})}
        return (http or self.http).post("/v1/chat/completions", json=json, headers=named)

    def say(self, messages, *answers, **options):
        """Adds the reply to `messages`, and gives the conversation's id."""
        response = self.post(messages, *answers, **options)
        assert response.status_code == 200, response.text
        messages.append(response.json()["choices"][0]["message"])
        return response.headers["x-turnfold-conversation"]

    def stored(self, id):
        return [turn.message for turn in self.tf.history(id)]

    def everything(self):
        return {each.id: self.stored(each.id) for each in self.tf.conversations(limit=200)}


@pytest.fixture
def upstream():
    with ScriptedUpstream() as server:
        yield server


@pytest.fixture
def start_proxy(serve, upstream, tf):
    def start(**settings):
        settings = {"upstream_url": upstream.url, "upstream_key": upstream.key, **settings}
        return Proxy(serve(**settings), upstream, tf)

    return start


@pytest.fixture
def proxy(start_proxy):
    return start_proxy()
