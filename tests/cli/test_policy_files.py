from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT
from turnfold import Policy, Selection, TurnfoldError
from turnfold.policy import registry
from turnfold.policy.definition import Step
from turnfold.policy.files import read_policies, write_policies

ONE = 'name = "café"\nthreshold = 30\n\n[selection]\nmode = "auto"\nmax_trim_loss_ratio = 0\n'
CAFE = Policy("café", threshold=30, selection=Selection("auto", max_trim_loss_ratio=0))
TWO = '[[policy]]\nname = "a"\nkeep = 0\n\n[[policy]]\nname = "b"\n[policy.selection]\nmode = "auto"\n'
PLUGIN = """
from turnfold.policy.registry import register_step
register_step("mine", kind="trim", max_calls=0)(lambda request: request.turns)
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline):
    assert read_policies(ONE.replace("\n", newline).encode(encoding), "p.toml") == [CAFE]


@pytest.mark.parametrize(
    "text",
    [
        TWO,
        TWO.replace("policy", "policies"),
        '[policy.a]\nkeep = 0\n[policy.b.selection]\nmode = "auto"',
    ],
)
def test_a_file_may_hold_several_policies(text):
    assert read_policies(text.encode(), "p.toml") == [
        Policy("a", keep=0),
        Policy("b", selection=Selection("auto")),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "holds no policy"),
        ("policy = []", "holds no policy"),
        ("threshold = 30", "name is missing"),
        ('policy = "a"', 'write name = "..."'),
        ('name = "a"\ntreshold = 30', "'treshold'; did you mean 'threshold'"),
        ('name = "a"\nthreshold = "30"', "threshold is '30'"),
        ('name = "a"\nkeep = 20', "keep is 20"),
        ('name = "a"\nsteps = ["sumarize"]', "did you mean 'summarize'"),
        ('name = "a"\nsteps = ["extract", "extract"]', "repeats"),
        (
            'name = "a"\n[[steps]]\nid = "summarize"\nparams = {instructions = 2026-01-01}',
            "steps.summarize.params",
        ),
        ('name = "a"\n[selection]\nmode = "atuo"', "selection.mode is 'atuo'; did you mean 'auto'"),
        ('name = "a"\n[selection]\nmax_trim_loss_ratio = nan', "max_trim_loss_ratio"),
        ('name = "a"\n[selection]\nkeep = 3', "keep is inside the table selection"),
        ('[[polcy]]\nname = "a"', "did you mean 'policy'"),
        ('[[policy]]\nname = "a"\n[selection]\nmode = "auto"', "'selection' stands outside"),
        ('[policy.a]\nname = "b"', "is named 'b'"),
        (TWO.replace('"b"', '"a"'), "two policies named 'a'"),
        (TWO.replace("auto", "fixed"), "policy 'b': selection.kind"),
        (TWO.replace('name = "b"', ""), "policy number 2: name is missing"),
        ('name = "a"\nkeep = 1\nkeep = 2', "line 3"),
        ("keep = 1\nname = “a”", "line 2: this is not valid TOML (Invalid value). Use straight quotes"),
        ("name = support", "Put text in quotes"),
        ("local_fallback = True", "lower case"),
        ("token_threshold = 8,000", "Write numbers like"),
        ("```toml", "Remove the lines of backticks"),
        ("name: support", "must be TOML"),
        pytest.param("a = " + "[" * 5000, "", id="deeply nested"),
    ],
)
def test_an_error_names_the_file_the_field_and_the_way_out(text, words):
    with pytest.raises(TurnfoldError) as raised:
        read_policies(text.encode(), "p.toml")
    assert str(raised.value).startswith("p.toml")
    assert words in str(raised.value)


@given(
    st.lists(
        st.text(min_size=1, max_size=9).filter(lambda s: s.isprintable() and s.strip()),
        min_size=1,
        max_size=3,
        unique=True,
    ),
    st.text(),
    st.floats(0, 1),
    st.none() | st.integers(1, 10**6),
)
def test_what_is_written_reads_back_and_holds_no_control_character(names, instructions, ratio, budget):
    steps = [Step("summarize", max_calls=2, params={"instructions": instructions}), "drop_oldest"]
    selection = Selection("auto", max_trim_loss_ratio=ratio, reserve_calls=0)
    policies = [Policy(name, steps=steps, selection=selection, max_tokens=budget) for name in names]
    text = write_policies(policies)
    assert read_policies(text.encode(), "p.toml") == policies
    assert text.replace("\n", "").isprintable()


def test_apply_stores_all_or_none_and_takes_back_what_show_prints(tf, chat, cli):
    Path("p.toml").write_text(TWO.replace("auto", "atuo"))
    assert cli("policy", "apply", "p.toml", code=1).endswith("did you mean 'auto'. Nothing was stored.\n")
    assert "none.toml cannot be read" in cli("policy", "apply", "none.toml", code=1)
    Path("p.toml").write_text(TWO)
    assert cli("policy", "apply", "p.toml", "--dry-run") == "a: would be created\nb: would be created\n"
    assert [each["name"] for each in cli("policy", "list", "--json")] == ["default"]

    assert cli("policy", "apply", "p.toml") == "a: created\nb: created\n"
    assert tf.get_policy("a") == Policy("a", keep=0)
    chat("x", 2, policy="b")
    assert cli("policy", "list").splitlines()[2].split()[:6] == ["b", "1", "20", "8,000", "10", "auto"]

    assert (
        cli("policy", "apply", "-", input=cli("policy", "show", "a", "b")) == "a: unchanged\nb: unchanged\n"
    )
    edited = cli("policy", "show", "default").replace("keep = 10", "keep = 4")
    assert cli("policy", "apply", "-", input=edited) == "default: updated (keep 10 -> 4)\n"
    assert cli("policy", "show", "default", "--json")["keep"] == 4
    assert "did you mean 'default'" in cli("policy", "show", "defualt", code=1)


def test_plugins_are_loaded_before_a_file_is_checked(tf, cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("steps_for_apply.py").write_text(PLUGIN)
    text = 'name = "a"\nsteps = [{ id = "mine", params = { "two words" = [1, { b = true }] } }]'
    assert "TURNFOLD_PLUGINS" in cli("policy", "apply", "-", input=text, code=1)
    try:
        cli("policy", "apply", "-", input=text, TURNFOLD_PLUGINS="steps_for_apply")
        assert cli("policy", "apply", "-", input=cli("policy", "show", "a")) == "a: unchanged\n"
    finally:
        registry.STEPS.pop("mine", None)
    assert "warn  policies  'a' cannot run" in cli("doctor", code=1, TURNFOLD_MODEL="local")


def test_the_file_in_the_docs_is_valid():
    example = (ROOT / "docs" / "operations.md").read_text().partition("```toml")[2].partition("```")[0]
    assert [policy.selection.mode for policy in read_policies(example.encode(), "docs")] == [
        "sequence",
        "auto",
    ]
