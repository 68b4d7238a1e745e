import json

import pytest

from turnfold import (
    SELECTION_MODES,
    InvalidPolicy,
    Policy,
    Selection,
    Step,
    register_step,
    validate_selection,
)


def test_the_defaults():
    policy = Policy()
    assert (policy.threshold, policy.keep, policy.summary_tokens) == (20, 10, 300)
    assert (policy.selection.mode, policy.selection.max_trim_loss_ratio, policy.selection.reserve_calls) == (
        "sequence",
        0.25,
        1,
    )
    assert [(step.id, step.max_calls) for step in policy.steps] == [
        ("summarize", 1),
        ("clear_tool_results", 0),
        ("extract", 0),
    ]
    assert Step("mine", kind="trim").max_calls == 1
    assert list(SELECTION_MODES) == ["sequence", "fixed", "auto", "model"]


def test_an_explicit_zero_survives_storage(tf):
    selection = Selection(mode="auto", max_trim_loss_ratio=0, reserve_calls=0)
    policy = Policy(name="zero", keep=0, facts_tokens=0, max_calls_per_fold=0, selection=selection)
    tf.set_policy(policy)
    assert tf.get_policy("zero") == policy == Policy.from_dict(json.loads(json.dumps(policy.to_dict())))


@pytest.mark.parametrize(
    ("values", "error"),
    [
        ({"selection": {"mode": "atuo"}}, "selection.mode is 'atuo'; did you mean 'auto'"),
        ({"selection": {"mode": "fixed", "kind": "trimm"}}, "selection.kind is 'trimm'; did you mean 'trim'"),
        ({"selection": {"mode": "fixed"}}, "selection.kind is None"),
        ({"selection": {"mode": "auto", "kind": "trim"}}, "selection.kind applies only to mode 'fixed'"),
        ({"selection": {"mode": "model"}}, "selection.selector is missing"),
        ({"selection": {"mode": "model", "selector": "ask-model"}}, "did you mean 'ask_model'"),
        ({"selection": {"max_trim_loss_ratio": 1.5}}, "max_trim_loss_ratio is 1.5"),
        ({"selection": {"max_trim_loss_ratio": float("nan")}}, "max_trim_loss_ratio is nan"),
        ({"selection": {"reserve_calls": -1}}, "reserve_calls is -1"),
        ({"selection": {"reserved_calls": 1}}, "did you mean 'reserve_calls'"),
        ({"selection": "auto"}, "selection is of type str"),
        ({"treshold": 5}, "unknown key 'treshold'; did you mean 'threshold'"),
        ({"threshold": "20"}, "threshold is '20'"),
        ({"threshold": True}, "threshold is True"),
        ({"threshold": 10}, "keep is 10; it must be below threshold"),
        ({"name": ""}, "name is ''"),
        ({"summary_role": "assistant"}, "summary_role"),
        ({"steps": "summarize"}, "steps is of type str"),
        ({"steps": ["summarise"]}, "unknown step 'summarise'; did you mean 'summarize'"),
        ({"steps": [{"id": "summarise", "kind": "compress"}]}, "did you mean 'summarize'"),
        ({"steps": ["extract", {"id": "extract"}]}, "repeats the id 'extract'"),
        ({"steps": [{"id": "extract", "kind": "trim"}]}, "that step is a compress"),
        ({"steps": [{"id": "summarize", "max_calls": 0}]}, "that step needs 1"),
        ({"steps": [{"id": "summarize", "params": {"instruction": ""}}]}, "did you mean 'instructions'"),
        ({"steps": ["extract"], "selection": {"mode": "fixed", "kind": "trim"}}, "no step of that kind"),
    ],
)
def test_a_bad_policy_is_refused_with_its_field(values, error):
    with pytest.raises(InvalidPolicy, match=error):
        Policy.from_dict(values).check_registered()


def test_a_policy_with_an_unknown_step_is_not_stored(tf):
    with pytest.raises(InvalidPolicy, match="unknown step 'mine'"):
        tf.set_policy(Policy(steps=[Step("mine", kind="trim")]))
    assert tf.get_policy() == Policy()


def test_validate_selection_checks_the_selector_against_those_given():
    chosen = Selection(mode="model", selector="mine")
    assert validate_selection(chosen, {"mine": print}) == chosen
    assert validate_selection(None, []) == validate_selection({"mode": "sequence"}, []) == Selection()
    with pytest.raises(InvalidPolicy, match="not registered"):
        validate_selection(chosen, ["other"])


def test_a_built_in_step_cannot_be_replaced():
    with pytest.raises(InvalidPolicy, match="built-in"):
        register_step("summarize", kind="compress")
