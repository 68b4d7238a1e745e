from turnfold import Policy, Selection

STATE = "SELECT c::text FROM turnfold.conversations c UNION ALL SELECT s::text FROM turnfold.summaries s"
WORKER = "INSERT INTO turnfold.workers VALUES ('w', %s, 4, %s, now(), now() + interval '1 hour')"
MODES = {
    "sequence": Selection(),
    "fixed": Selection("fixed", kind="trim"),
    "auto-trims": Selection("auto", max_trim_loss_ratio=0.99),
    "auto-compresses": Selection("auto", max_trim_loss_ratio=0.1),
}


def tool_rounds(count):
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    return count * [
        {"role": "user", "content": "Where is my parcel?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Scanned at the depot. " * 100},
        {"role": "assistant", "content": "It is at the depot."},
    ]


def test_the_explained_fold_is_the_one_that_the_worker_then_stores(tf, model, start_worker, cli, sql):
    for name, selection in MODES.items():
        tf.set_policy(Policy(name, token_threshold=1500, selection=selection))
        tf.append(name, tool_rounds(4), policy=name)
    before = sql(STATE)
    explained = {name: cli("policy", "explain", name, "--json")["fold"] for name in MODES}
    assert (sql(STATE), model.requests) == (before, [])
    chosen = [fold["decision"]["chosen"] for fold in explained.values()]
    assert chosen == [["summarize"], ["clear_tool_results"], ["clear_tool_results"], ["summarize"]]

    start_worker()
    for name, fold in explained.items():
        tf.wait(name)
        stored = cli("show", name, "--json")["summaries"][0]
        assert fold["due"]
        assert fold["range"] == [stored["first_seq"], stored["last_seq"]]
        assert {**fold["decision"], "ran": None} == {**stored["decision"], "ran": None}


def test_the_quota_and_the_model_are_those_of_the_pool(chat, cli, sql):
    def decision():
        return cli("policy", "explain", "a", "--json", TURNFOLD_CALLS_PER_MINUTE="7")["fold"]["decision"]

    chat("a", 22)
    assert decision()["quota"] == 7
    sql(WORKER, ("some-model", 3))
    sql("INSERT INTO turnfold.recent_calls VALUES (date_part('epoch', now()), 2)")
    assert (decision()["quota"], decision()["chosen"]) == (1, ["summarize"])

    sql("UPDATE turnfold.recent_calls SET calls = 3")
    assert decision()["chosen"] == []
    printed = cli("policy", "explain", "a")
    for words in ("0 of 3 calls left", "excluded: its max_calls is 1", "'summarize' waits for calls"):
        assert words in printed

    sql("UPDATE turnfold.workers SET calls_per_minute = NULL")
    sql("UPDATE turnfold.pool SET paused_until = now() + interval '1 hour'")
    assert decision()["quota"] == 0
    sql("UPDATE turnfold.workers SET model = 'local'")
    assert decision()["chosen"] == ["extract"]


def test_a_read_is_explained_with_its_real_result(tf, cli):
    tf.set_policy(Policy("asks", selection=Selection("model", selector="ask_model"), token_threshold=1500))
    tf.append("a", tool_rounds(2))
    tf.append("b", tool_rounds(4), policy="asks")

    explained = cli("policy", "explain", "a", "--max-tokens", 400, "--json")
    assert (explained["fold"]["due"], explained["fold"]["range"]) == (False, None)
    read, context = explained["read"], tf.context("a", max_tokens=400)
    assert (read["result"]["tokens"], read["decision"]["chosen"]) == (context.tokens, context.report.steps)
    summarize, clear, _ = read["decision"]["candidates"]
    assert summarize["excluded"] and 0.5 < clear["loss_ratio"] < 1

    assert cli("policy", "explain", "a", "--json")["read"] is None
    assert "with no step needed" in cli("policy", "explain", "a", "--max-tokens", 9000)
    assert "BudgetExceeded: the protected turns" in cli("policy", "explain", "a", "--max-tokens", 0)
    assert "selector 'ask_model' chooses with a model call" in cli("policy", "explain", "b")
    assert "there is no conversation 'c'" in cli("policy", "explain", "c", code=1)


def test_a_quiet_fold_is_explained_before_it_is_due(tf, cli, sql):
    assert "default: updated" in cli("policy", "apply", "--preset", "cached", "--name", "default")
    assert tf.get_policy() == Policy.cached("default")
    assert "30 min" in cli("policy", "list")
    assert "either FILE or --preset" in cli("policy", "apply", code=2)
    assert "--name needs --preset" in cli("policy", "apply", "a.toml", "--name", "b", code=2)

    tf.append("small", tool_rounds(1))
    tf.append("large", tool_rounds(10))
    assert "too small (folds past 5,000 tokens, after 30 min" in cli("policy", "explain", "small")
    assert "due in " in cli("policy", "explain", "large")
    early = cli("policy", "explain", "large", "--json")["fold"]
    assert not early["due"] and 0 < early["quiet_in_seconds"] <= 1800

    sql("UPDATE turnfold.conversations SET updated_at = now() - interval '1 hour'")
    late = cli("policy", "explain", "large", "--json")["fold"]
    assert (late["due"], late["quiet_in_seconds"], late["range"]) == (True, 0, early["range"])
