from contextlib import closing

import pytest

from tests.support.model import Reply
from turnfold.evaluation.answering import Answerer
from turnfold.evaluation.samples import Question
from turnfold.evaluation.scoring import Prompt, Score
from turnfold.summarizers.endpoint import Endpoint


@pytest.fixture
def ask(model):
    with closing(Endpoint("reader", base_url=model.url, api_key=model.api_key)) as endpoint:
        answerer = Answerer(endpoint, retry_seconds=0.001)

        def ask(*messages):
            score = Score("chat", Question("Where?", ("Oslo",), "place", (1,)), 100, "recall", 0, 0, None)
            answerer.answer(score, Prompt(messages, 0))
            return score

        yield ask


def test_a_passing_failure_is_retried_and_the_reply_is_kept_word_for_word(model, ask):
    model.queue(Reply.error(500), Reply(text="In Oslo, I think."))
    score = ask()
    assert (score.reply, score.answer_score, score.answer_error) == ("In Oslo, I think.", 1, None)


def test_a_failed_question_gets_no_score_and_a_wrong_key_is_not_tried_again(model, ask):
    model.script = lambda request: Reply.error(401, "Incorrect API key.", code="invalid_api_key")
    scores = [ask(), ask()]
    assert all(score.answer_score is None and score.answer_error for score in scores)
    assert len(model.requests) == 1


def test_any_format_of_context_is_sent_as_plain_chat(model, ask):
    ask(
        {"role": "user", "name": "Ann", "content": "Look it up."},
        {"type": "reasoning", "summary": []},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Oslo"}]},
    )
    assert model.requests[0].messages[:-1] == [
        {"role": "user", "content": "Ann: Look it up."},
        {"role": "user", "content": "[Tool result] Oslo"},
    ]
