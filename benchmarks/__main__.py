"""Runs the benchmarks, each beside what it is compared with, and prints their results as JSON."""

import argparse
import importlib
import json
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.harness import servers, sql

SHARING = (
    *("request_path", "pools", "inline", "workers", "fold_cpu", "load", "scale", "sizes"),
    *("listing", "branches", "fairness", "migration", "http_api", "proxy"),
)
ALONE = ("recall", "user_scope")  # these start their own servers
PACKAGES = ("psycopg", "sqlalchemy", "celery", "langchain", "langchain-postgres", "openai-agents")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(SHARING + ALONE)}; default: all")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="needs inline and scale")
    arguments = parser.parse_args()
    names = arguments.names or SHARING + ALONE
    if unknown := set(names) - {*SHARING, *ALONE}:
        parser.error(f"no benchmark is named {unknown.pop()}")
    if arguments.plot and not {"inline", "scale"} <= set(names):
        parser.error("--plot needs inline and scale")

    # Neither a developer's database and key nor a peer's tracing may take part.
    for name in list(os.environ):
        if name.startswith(("TURNFOLD_", "OPENAI_", "LANGCHAIN_", "LANGSMITH_")):
            del os.environ[name]
    os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", NO_PROXY="127.0.0.1")
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
    plot = arguments.plot and arguments.plot.resolve()

    results: dict[str, Any] = {}
    with servers() as shared:
        os.chdir(shared.folder)  # away from any .env
        results["machine"] = {
            "cores": os.cpu_count(),
            "load_at_start": os.getloadavg()[0],
            "python": platform.python_version(),
            "postgres": sql(shared.postgres.url, "SHOW server_version")[0][0],
            **{package: version(package) for package in PACKAGES},
        }
        for name in names:
            module = importlib.import_module(f"benchmarks.{name}")
            results[name] = module.run(shared) if name in SHARING else module.run()
            print(f"{name}: {json.dumps(results[name])}", file=sys.stderr, flush=True)
    print(json.dumps(results, indent=2))
    if plot:
        importlib.import_module("benchmarks.plots").draw(results, plot)


if __name__ == "__main__":
    main()
