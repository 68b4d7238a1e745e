"""Time and tokens for each turn, beside LangChain's SummarizationMiddleware with the same thresholds."""

import time
from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import convert_to_messages, convert_to_openai_messages
from langchain_openai import ChatOpenAI
from langgraph.graph.message import add_messages

from benchmarks.harness import Model, Servers, chat, percentile, ratio, sql
from turnfold import Turnfold, count_message

MODEL_SECONDS = 0.8
TURNS = 200
CONVERSATIONS = 20
TURNS_PER_SECOND = 100

Prompt = list[dict[str, Any]]


def run(servers: Servers) -> dict[str, Any]:
    url = servers.database()
    with (
        Model(MODEL_SECONDS) as model,
        servers.worker(url, model, 16),
        Turnfold(url, servers.redis.url) as tf,
    ):
        ours = _turnfold(tf)
        ours |= {name: total // CONVERSATIONS for name, total in model.totals().items()}
    ours["folds_during_the_run"] = sql(url, "SELECT count(*) FROM turnfold.summaries")[0][0]
    with Model(MODEL_SECONDS) as model:
        theirs = _langchain(model) | model.totals()
    history = chat(TURNS)
    whole = _tokens([history[:n] for n in range(1, TURNS + 1, 2)])
    return {
        "langchain_p99_over_turnfold": ratio(theirs["p99_ms"], ours["p99_ms"]),
        "prompt_tokens_saved": round(1 - ours["chat_prompt_tokens"] / whole["chat_prompt_tokens"], 3),
        "turnfold": ours,
        "langchain": theirs,
        "whole_history": whole,
    }


def _turnfold(tf: Turnfold) -> dict[str, Any]:
    """Each turn is an append and a read. Conversations start out of step, so folds are always running."""
    times: list[float] = []
    prompts: list[Prompt] = []
    history = chat(TURNS)
    for step in range(TURNS + CONVERSATIONS):
        for number in range(CONVERSATIONS):
            if 0 <= (n := step - number) < TURNS:
                began = time.perf_counter()
                tf.append(str(number), history[n])
                messages = tf.context(str(number)).messages
                times.append(time.perf_counter() - began)
                if number == CONVERSATIONS // 2 and n % 2 == 0:
                    prompts.append(messages)
                time.sleep(1 / TURNS_PER_SECOND)
    return _latency(times) | _tokens(prompts)


def _langchain(model: Model) -> dict[str, Any]:
    """Only the middleware's hook is timed, on state in memory: no graph, checkpointer or database."""
    summarizer = ChatOpenAI(model="scripted", base_url=model.url, api_key="none", use_responses_api=False)
    middleware = SummarizationMiddleware(summarizer, trigger=("messages", 21), keep=("messages", 10))
    hook: Callable[..., Any] = middleware.before_model
    state: Any = []
    times, prompts = [], []
    for n, message in enumerate(convert_to_messages(chat(TURNS))):
        state = add_messages(state, [message])
        began = time.perf_counter()
        update = hook({"messages": state}, None)
        times.append(time.perf_counter() - began)
        state = add_messages(state, update["messages"]) if update else state
        if n % 2 == 0:
            prompts.append(convert_to_openai_messages(state))
    return _latency(times) | _tokens(prompts)


def _latency(times: list[float]) -> dict[str, float]:
    return {f"p{n}_ms": round(percentile(times, n / 100) * 1000, 2) for n in (50, 99)}


def _tokens(prompts: list[Prompt]) -> dict[str, Any]:
    """Over the prompts that the chat's own model would get, one for each user turn."""
    total = repeated = 0
    for previous, prompt in zip([[], *prompts], prompts, strict=False):
        same = next(
            (n for n, (a, b) in enumerate(zip(previous, prompt, strict=False)) if a != b), len(previous)
        )
        total += sum(map(count_message, prompt))
        repeated += sum(map(count_message, prompt[:same]))
    return {"chat_prompt_tokens": total, "prefix_share": round(repeated / total, 3)}
