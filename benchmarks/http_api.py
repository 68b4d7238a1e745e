"""`context` over HTTP against a bare FastAPI route. With fewer calls: python -m benchmarks.http_api 300"""

import json
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

from benchmarks.bare_route import BareServer, Caller
from benchmarks.harness import Model, Servers, chat, medians, ratio, servers
from turnfold import Turnfold
from turnfold.stack import Server
from turnfold.storage import api_keys
from turnfold.tenants import Tenant

COUNT = 3000
CONTEXT = "/v1/conversations/c/context"


def run(servers: Servers, count: int = COUNT) -> dict[str, Any]:
    url, tenant = servers.database(), Tenant("acme")
    with Turnfold(url, servers.redis.url) as client:
        tf, key = client.tenant(tenant.name), client.run(api_keys.create(tenant))
        with Model(0) as model, servers.worker(url, model, 1):
            tf.append("c", chat(21))
            tf.wait("c")
        tf.append("c", chat(10, start=22))  # a summary and 20 turns: the most that a healthy read loads
    with (
        Server(servers.folder, url, servers.redis.url, env={"TURNFOLD_REQUESTS_PER_MINUTE": 10**7}) as server,
        BareServer(servers.folder, url) as bare_server,
        closing(Caller(bare_server.port, f"/bare/{quote(tenant.key('c'))}", b'{"after": 11}')) as bare,
        closing(Caller(server.port, CONTEXT, b"{}", key)) as context,
        closing(Caller(server.port, CONTEXT, b'{"max_tokens": 8000}', key)) as with_budget,
    ):
        assert json.loads(bare())["messages"] == json.loads(context())["messages"][1:]
        ms = medians({"bare": bare, "context": context, "context_with_budget": with_budget}, count)
    ratios = {f"{name}_over_bare": ratio(ms[name], ms["bare"]) for name in ms if name != "bare"}
    return {"ratios": ratios, "milliseconds": ms}


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
    with servers() as own:
        print(json.dumps(run(own, *map(int, sys.argv[1:])), indent=2))
