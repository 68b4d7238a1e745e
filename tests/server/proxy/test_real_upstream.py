"""One conversation past its first fold, through the proxy to a real model. Run it with -s to read it.

TURNFOLD_TEST_MODEL_URL names the endpoint, which both answers and summarizes. TURNFOLD_TEST_MODEL,
TURNFOLD_TEST_MODEL_KEY and TURNFOLD_TEST_MODEL_WINDOW give its model, key and window where they matter.
"""

import os

import pytest

from tests.support.chats import assistant, system, user

URL, KEY = os.environ.get("TURNFOLD_TEST_MODEL_URL"), os.environ.get("TURNFOLD_TEST_MODEL_KEY")
MODEL = os.environ.get("TURNFOLD_TEST_MODEL", "default")
TOPICS = "museums cafés trams parks weather markets day-trips souvenirs safety tipping breakfast".split()  # noqa: SIM905


@pytest.mark.skipif(not URL, reason="TURNFOLD_TEST_MODEL_URL names no endpoint")
def test_a_real_model_talks_past_the_first_fold(start_proxy, start_worker):
    import openai

    start_worker(
        OPENAI_BASE_URL=URL,
        OPENAI_API_KEY=KEY,
        TURNFOLD_MODEL=MODEL,
        TURNFOLD_MODEL_WINDOW=os.environ.get("TURNFOLD_TEST_MODEL_WINDOW", "8192"),
        TURNFOLD_CALL_SECONDS=600,
        TURNFOLD_LEASE_SECONDS=30,
    )
    proxy = start_proxy(upstream_url=URL, upstream_key=KEY)
    create = openai.OpenAI(base_url=proxy.url, api_key=proxy.key).chat.completions.create
    opening = "My name is Ada, and my booking number is 88213. I am going to Lisbon in May."
    questions = [opening, *(f"Give me one tip on {topic}." for topic in TOPICS), "What is my booking number?"]
    turns, ids = [], set()
    for number, question in enumerate(questions):
        turns.append(user(question))
        messages = [system(f"Answer in one sentence. It is 10:{number:02}."), *turns]
        stream = create(
            model=MODEL, messages=messages, max_tokens=40, stream=True, stream_options={"include_usage": True}
        )
        chunks = list(stream)
        turns.append(assistant("".join(c.choices[0].delta.content or "" for c in chunks if c.choices)))
        ids.add(id := stream.response.headers["x-turnfold-conversation"])
        print(f"> {question}\n{turns[-1]['content']} [{chunks[-1].usage and chunks[-1].usage.prompt_tokens}]")
        proxy.tf.wait(id, timeout=1800)

    context = proxy.tf.context(id)
    print(f"turns 1-{context.summarized_through}: {context.summary}")
    assert ids == {id} and context.summarized_through > 0
    assert [each["content"] for each in proxy.stored(id)] == [each["content"] for each in turns]
