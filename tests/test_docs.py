"""The code in the README and the docs runs as it is written, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from turnfold import Policy

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def run(database_url, redis_url, model):
    def run(*command):
        urls = {"TURNFOLD_DATABASE_URL": database_url, "TURNFOLD_REDIS_URL": redis_url}
        done = subprocess.run(
            [sys.executable, *command], env=os.environ | urls | model.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_readme_integration_remembers_across_folds(run, start_worker, model, tf):
    start_worker()
    talk = "for n in range(12):\n    reply('chat-42', f'Tell me more about topic {n}.')"
    run("-c", "\n".join([*blocks("README.md"), talk]))
    tf.wait("chat-42")
    assert len(tf.history("chat-42")) == 26
    assert "My name is Ada." in tf.context("chat-42").summary


def test_the_api_examples_run(run, tf):
    run("-c", "\n".join(blocks("docs/api.md")))
    assert len(tf.history("order-7")) == 1


def test_the_policy_examples_run(run, start_worker, tf):
    code = blocks("docs/policies.md")
    Path("host_steps.py").write_text("\n".join(block for block in code if "@register_" in block))
    path = os.pathsep.join([os.getcwd(), os.environ["PYTHONPATH"]])
    start_worker(fresh=True, PYTHONPATH=path, TURNFOLD_PLUGINS="host_steps")
    own = """
tf.set_policy(Policy("own", threshold=4, keep=1, steps=["drop_thanks", "one_line"]))
tf.append("own", [{"role": "user", "content": "Thanks!"}, *support], policy="own")
tf.wait("own")
"""
    run("-c", "\n".join([*code, own]))
    assert tf.context("own").summarized_through == 5

    Path("support.toml").write_text(*blocks("docs/policies.md", "toml"))
    run("-m", "turnfold", "policy", "apply", "support.toml")
    assert tf.get_policy("support").selection.max_trim_loss_ratio == 0.1


def test_the_policy_page_lists_every_field():
    page = (ROOT / "docs/policies.md").read_text()
    assert [name for name in Policy().to_dict() if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_example_of_memory_across_conversations_runs(run):
    assert "locker 4471" in run("-c", "\n".join([*blocks("docs/user-memory.md"), "print(ctx.messages)"]))


def test_the_examples_of_tenants_listing_and_erasure_run(run, tf):
    pages = ("docs/privacy.md", "docs/tenants.md", "docs/conversations.md")
    run("-c", "\n".join(block for page in pages for block in blocks(page)))
    assert [each.id for each in tf.tenant("globex").conversations()] == ["chat-1"]
    assert [each.title for each in tf.tenant("acme").conversations()] == ["Late order", None]
