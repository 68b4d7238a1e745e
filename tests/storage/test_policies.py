import json

import pytest

from tests.support.chats import user
from turnfold import InvalidPolicy, Policy, Selection
from turnfold.policy.definition import stored_policy

SMALL = Policy("new", threshold=5, keep=2, steps=["extract"], selection=Selection("fixed", "compress"))
EXTRACT, FIXED = SMALL.to_dict()["steps"][0], SMALL.to_dict()["selection"]
LATER = [
    {"mood": "calm"},
    {"layout": "spiral", "summary_role": "narrator"},
    {"selection": {**FIXED, "patience": 3}},
    {"steps": [{**EXTRACT, "timeout": 3}]},
    {"steps": [EXTRACT, {"id": "translate", "kind": "rewrite"}, "unheard_of"]},
    {"steps": [{"id": "translate", "kind": "rewrite"}]},
]


@pytest.mark.parametrize("later", LATER, ids=str)
def test_what_a_newer_release_added_to_a_policy_is_ignored_with_a_warning(later, caplog):
    assert stored_policy(json.dumps(SMALL.to_dict() | later)) == SMALL
    assert "Part of the stored policy 'new' is ignored" in caplog.text
    with pytest.raises(InvalidPolicy):
        Policy.from_dict(SMALL.to_dict() | later)


def test_reads_and_appends_go_on_under_a_newer_releases_policy(tf, sql):
    tf.set_policy(SMALL)
    sql("""UPDATE turnfold.policies SET additions = '{"tone": "dry"}' WHERE name = 'new'""")
    tf.append("c", user("Hello."), policy=SMALL)
    assert tf.context("c").messages == [user("Hello.")]
    assert [tf.get_policy("new"), tf.get_policy()] == [SMALL, Policy()]


def test_an_append_reads_only_the_policy_that_it_names(tf, sql):
    sql(
        "INSERT INTO turnfold.policies SELECT 'p' || n, json_build_object('name', 'p' || n), 20, 8000, 1000, "
        "'auto' FROM generate_series(1, 50) n"
    )
    stored_policy.cache_clear()
    assert tf.append("c", user("Hello."), policy=Policy("p7")) == 1
    assert stored_policy.cache_info().currsize == 1
    with pytest.raises(InvalidPolicy, match="no policy named 'defalt'; did you mean 'default'"):
        tf.get_policy("defalt")
