"""The rules that providers enforce, and the guarantees on a context. Imports nothing from the product."""

import json

SUMMARY = "[Earlier conversation summary]: "
STATE_ITEMS = ("compaction", "configuration_update", "additional_tools")


def parts(message):
    content = message.get("content")
    return content if isinstance(content, list) else []


def call_ids(message):
    ids = [call["id"] for call in message.get("tool_calls") or []]
    ids += [part["id"] for part in parts(message) if part.get("type") == "tool_use"]
    if "call_id" in message and not message["type"].endswith("_output"):
        ids.append(message["call_id"])
    return ids


def result_ids(message):
    ids = [part["tool_use_id"] for part in parts(message) if part.get("type") == "tool_result"]
    if message.get("role") == "tool":
        ids.append(message["tool_call_id"])
    if "call_id" in message and message["type"].endswith("_output"):
        ids.append(message["call_id"])
    return ids


def is_user_turn(message):
    return message.get("role") == "user" and not result_ids(message)


def request_faults(messages):
    """What a provider would refuse. Calls at the very end may still be waiting for their results."""
    faults, waiting = [], []
    for place, message in enumerate(messages):
        for id in result_ids(message):
            if id in waiting:
                waiting.remove(id)
            else:
                faults.append(f"message {place}: a result with no call")
        # Only Responses items, and the rest of an Anthropic reply, may stand between a call and its result.
        same_reply = "type" in message or (message["role"] == "assistant" and parts(message))
        if waiting and not result_ids(message) and not same_reply:
            faults.append(f"message {place}: comes before the results of a call")
            waiting = []
        waiting += call_ids(message)
    return faults


def check_context(context, originals, budget=None, pinned=()):
    """`originals` are all the turns so far, and must themselves be a valid request."""
    report, messages = context.report, context.messages
    assert not request_faults(messages), request_faults(messages)
    assert len(report.seqs) == len(messages)
    kept = {seq: message for seq, message in zip(report.seqs, messages, strict=True) if seq is not None}
    assert len(kept) == len(messages) - report.seqs.count(None), "a turn appears twice"

    for seq, message in kept.items():
        same = json.dumps(message) == json.dumps(originals[seq - 1])
        assert same != (seq in report.cleared or seq in report.shortened), f"turn {seq} is misreported"
    for seq, message in enumerate(originals, 1):
        if seq > context.summarized_through:
            assert (seq in kept) != (seq in report.left_out), f"turn {seq} is lost, or wrongly reported"
        if message.get("type") == "reasoning" and seq < len(originals):
            assert (seq in kept) == (seq + 1 in kept), f"reasoning item {seq} is parted from what it leads to"
        if seq in kept and call_ids(message) and seq < len(originals):
            assert seq + 1 in kept, f"call {seq} lost what follows it"

    leading = 0
    while leading < len(originals) and originals[leading].get("role") in ("system", "developer"):
        leading += 1
    assert messages[:leading] == originals[:leading], "the system prompt is not first and whole"
    newest_user = [seq for seq, message in enumerate(originals, 1) if is_user_turn(message)][-1:]
    for seq in (*newest_user, *pinned):
        assert kept.get(seq) == originals[seq - 1], f"protected turn {seq} is missing or changed"
    # Like a pinned turn, an item that sets state stands before the summary, and the newest user turn after.
    unpinned = [seq for seq in kept if seq not in pinned and kept[seq].get("type") not in STATE_ITEMS]
    assert pinned or unpinned == sorted(unpinned), "turns are out of order"

    if any(part.get("type") in ("tool_use", "thinking") for m in messages for part in parts(m)):
        assert pinned or messages[leading]["role"] == "user", "an Anthropic request begins with the user"
    summaries = [m for m in messages if str(m.get("content")).startswith(SUMMARY)]
    assert [m["content"] for m in summaries] == (
        [] if context.summary is None else [SUMMARY + context.summary]
    )
    assert summaries or context.summarized_through == 0
    assert budget is None or context.tokens <= budget


def protected_turns(originals):
    """The system prompt, the newest user turn, and a tool exchange that is still going on."""
    start = 0
    while start < len(originals) and originals[start].get("role") in ("system", "developer"):
        start += 1
    newest = max((n for n, message in enumerate(originals) if is_user_turn(message)), default=start - 1)
    end = len(originals)
    while end > newest + 1 and (result_ids(originals[end - 1]) or originals[end - 1].get("role") == "system"):
        end -= 1
    while end > newest + 1 and (call_ids(originals[end - 1]) or "type" in originals[end - 1]):
        end -= 1
    return [*originals[:start], *originals[max(newest, start) : newest + 1], *originals[end:]]
