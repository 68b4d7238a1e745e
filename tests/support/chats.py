"""Messages and conversations for tests."""

from hypothesis import strategies as st


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def call(*ids, name="lookup"):
    calls = [{"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id, text="ok"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def words(count):
    """About one token each."""
    return " ".join(["river", "stone", "cloud", "maple", "light"][n % 5] for n in range(count))


def chat(count, start=1, size=0):
    """Turns that begin with the user, each with its own marker."""
    return [
        (user if n % 2 else assistant)(f"{marker(n)} {words(size)}".strip())
        for n in range(start, start + count)
    ]


def marker(n):
    return f"<m{n:04}>"


def play(tf, id, messages, **options):
    """Appends one at a time, and lets each fold land."""
    for message in messages:
        tf.append(id, message, **options)
        tf.wait(id, timeout=60)


def _chat_round(ids, text, thinks):
    return [call(*ids), *(result(id, text) for id in ids)]


def _responses_round(ids, text, thinks):
    return [
        *(
            [{"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "x" * 80}]
            if thinks
            else []
        ),
        *({"type": "function_call", "call_id": id, "name": "lookup", "arguments": "{}"} for id in ids),
        *({"type": "function_call_output", "call_id": id, "output": text} for id in ids),
    ]


def _anthropic_round(ids, text, thinks):
    thinking = [{"type": "thinking", "thinking": "Let me look.", "signature": "sig"}] if thinks else []
    uses = [{"type": "tool_use", "id": id, "name": "lookup", "input": {}} for id in ids]
    results = [{"type": "tool_result", "tool_use_id": id, "content": text} for id in ids]
    return [{"role": "assistant", "content": thinking + uses}, {"role": "user", "content": results}]


ROUNDS = {"chat": _chat_round, "responses": _responses_round, "anthropic": _anthropic_round}


@st.composite
def transcripts(draw):
    """Valid conversations in any of the three formats, perhaps ending in mid-exchange. Call ids repeat."""
    tool_round = ROUNDS[draw(st.sampled_from(sorted(ROUNDS)))]
    text = st.sampled_from([1, 5, 30, 200]).map(words)
    messages = [system(draw(text))] if draw(st.booleans()) else []
    for _ in range(draw(st.integers(1, 8))):
        messages.append(user(f"My code is K{len(messages)}-77. {draw(text)}"))
        for _ in range(draw(st.integers(0, 3))):
            messages += tool_round("abc"[: draw(st.integers(1, 3))], draw(text), draw(st.booleans()))
        messages.append(assistant(draw(text)))
    return messages[: len(messages) - draw(st.integers(0, min(3, len(messages) - 1)))]
