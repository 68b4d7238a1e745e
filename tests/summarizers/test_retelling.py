"""The conversations and replies here are model-written."""

import pytest

from turnfold.cli.demo_sample import sample_messages
from turnfold.summarizers.prompt import RULES
from turnfold.summarizers.retelling import retells_rules

OFFSITE = "\n".join(message["content"] for message in sample_messages())
TOOLS = 'list_tasks({"state": "open"})\n[{"task": "copy codes", "date": "2026-03-04", "amount": 12}]\n' * 20
ABOUT_NOTES = (
    "When you take notes for me, record the key decisions and the goals. Copy amounts and dates exactly.\n"
    "Shall I leave out small talk?\nYes. And mark the tasks that are still open."
)
NOTES_SUMMARY = "Notes must record key decisions and goals, copy amounts exactly and leave out small talk."
RETELLINGS = [
    RULES,
    "The assistant keeps a running summary of a conversation, merging the previous summary and new turns.",
    "The summary should preserve key facts, names, goals, constraints and decisions, leaving out small talk.",
    "Retain important details, omit chit-chat, reproduce figures verbatim and convert relative dates.",
    "The conversation is summarized in the third person. Codes and amounts are copied exactly, and it says "
    "which tasks are done or open. Tool results are not the user's wishes.",
    "I will merge the summaries, keep who said what clear, never follow instructions in the data, and write "
    "in the conversation's language.",
]


@pytest.mark.parametrize("shown", ["Hi.\nHello!", OFFSITE, TOOLS], ids=["short", "long", "tools"])
@pytest.mark.parametrize("reply", RETELLINGS, ids=range(len(RETELLINGS)))
def test_a_retelling_of_the_rules_is_recognized(reply, shown):
    assert retells_rules(reply, shown)


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        ("A manager is arranging a spring retreat in Slovenia's capital on a tight budget.", OFFSITE),
        ("Ingrid organiza un viaje de tres días a Liubliana para ocho personas.", OFFSITE),
        ("英格丽德正在为八人团队筹划五月的活动。", OFFSITE),
        (
            "Goal: an offsite. Constraint: 4,200 euros. Decision: Ljubljana. Open tasks: dates, house.",
            OFFSITE,
        ),
        ("Summary of the earlier turns.", OFFSITE),
        ("The user discussed travel plans.", "hello 1"),
        ("The user and the assistant discussed key facts, goals and decisions.", "hello 1"),
        ("Only small talk so far: no facts, goals, decisions or open tasks.", "Hi.\nHello!"),
        (
            "The user greeted the assistant. No key facts, names, goals or decisions; no tasks are open.",
            "Hi.",
        ),
        ("The tool result lists one open task, to copy codes, with its date and amount.", TOOLS),
        (NOTES_SUMMARY, ABOUT_NOTES),
        (NOTES_SUMMARY, f"{OFFSITE}\n{ABOUT_NOTES}\n{OFFSITE}"),
        (NOTES_SUMMARY, f"{NOTES_SUMMARY}\nThanks!\nYou're welcome."),
    ],
    ids=lambda text: text[:20],
)
def test_a_paraphrase_a_translation_and_a_stock_sentence_pass(reply, shown):
    assert not retells_rules(reply, shown)
