"""A real conversation through a real worker and a real model. Run it with -s to see the figures.

TURNFOLD_TEST_MODEL_URL names the endpoint. TURNFOLD_TEST_MODEL, TURNFOLD_TEST_MODEL_KEY and
TURNFOLD_TEST_MODEL_WINDOW give its model, key and window where they matter.
"""

import json
import os
from datetime import datetime

import pytest

from turnfold.text.tokens import count_text

URL = os.environ.get("TURNFOLD_TEST_MODEL_URL")


@pytest.mark.skipif(not URL, reason="TURNFOLD_TEST_MODEL_URL names no endpoint")
def test_a_real_model_folds_the_first_60_turns_of_a_real_conversation(tf, sql, start_worker, shared_data):
    with (shared_data / "recall" / "locomo.jsonl").open(encoding="utf-8") as file:
        turns = json.loads(file.readline())["turns"][:60]
    worker = start_worker(
        OPENAI_BASE_URL=URL,
        OPENAI_API_KEY=os.environ.get("TURNFOLD_TEST_MODEL_KEY"),
        TURNFOLD_MODEL=os.environ.get("TURNFOLD_TEST_MODEL", "default"),
        TURNFOLD_MODEL_WINDOW=os.environ.get("TURNFOLD_TEST_MODEL_WINDOW", "8192"),
        TURNFOLD_CALL_SECONDS=600,
        TURNFOLD_LEASE_SECONDS=30,
    )
    for turn in turns:
        tf.append("locomo", turn["message"], at=datetime.fromisoformat(turn["at"]))
        tf.wait("locomo", timeout=1800)
    worker.terminate()
    worker.wait(30)

    folds = [event for event in worker.events("fold") if event["outcome"] != "idle"]
    summaries = sql("SELECT first_seq, last_seq, text FROM turnfold.summaries ORDER BY number")
    context = tf.context("locomo")
    for event in folds:
        print(
            {key: event[key] for key in ("detail", "seconds", "calls", "prompt_tokens", "completion_tokens")}
        )
    for first, last, text in summaries:
        print(f"turns {first}-{last}, {count_text(text)} tokens: {text}")
    print(f"{sum(event['calls'] for event in folds) - len(summaries)} replies refused")
    print(f"the context has {context.tokens} tokens and starts:\n{context.messages[0]['content']}")

    assert len(summaries) >= 4
    assert all(0 < count_text(text) <= 300 for _, _, text in summaries)
    assert context.summarized_through >= 40
    assert context.messages[1:] == [turn["message"] for turn in turns[context.summarized_through :]]
