"""Where a turn or a fact stands in one context, in plain words, and what to do about it."""

from typing import Literal, NamedTuple

from turnfold.memory import added
from turnfold.memory.withdrawal import without_withdrawn
from turnfold.messages.text import plain_text
from turnfold.policy.listing import Listed
from turnfold.policy.view import OWN
from turnfold.recall.quoting import OPENING
from turnfold.recall.terms import terms
from turnfold.server.inspector.replay import Replay
from turnfold.text.sentences import split

Kind = Literal[
    "verbatim",
    "recalled",
    "fact",
    "summary",
    "replaced",
    "withdrawn",
    "over_cap",
    "recallable",
    "over_budget",
    "trimmed",
    "left_out",
    "elsewhere",
]
SENT: tuple[Kind, ...] = ("verbatim", "recalled", "fact")

_IS_SENT = "The model gets it. If a reply ignores it, look at your prompt or your model."
_RECALL = "Pass the user's message as `query` so that recall can bring it back."
_KEEP = "To keep it for good, add it with `remember`."


class Standing(NamedTuple):
    kind: Kind
    sentence: str
    advice: str
    evidence: str | None = None  # the summary's words


ELSEWHERE = Standing(
    "elsewhere",
    'It was said in another of this user\'s conversations. Only a read with `scope="user"` can have it.',
    'Pass `scope="user"`, and the user\'s message as `query`. The proxy has a header for each.',
)


class Standings:
    """`words` are the terms of the search that the turn or fact holds."""

    def __init__(self, made: Replay, asked: Replay) -> None:
        """`asked` is the same read with the search as its query."""
        self._made, self._asked = made, asked
        self._stored, self._fitted = made.read.view.summary, made.draft.view.summary
        self._sent = {turn.seq: turn for turn in made.draft.turns if turn.seq != OWN}
        self._unfitted = {turn.seq: turn for turn in made.unfitted.turns}

    def of_fact(self, entry: Listed, words: frozenset[str]) -> Standing:
        fact, is_added = entry.fact, entry.fact.kind == added.KIND
        is_recent = not is_added and fact.seq in self._made.draft.whole_seqs
        if entry.withdrawn_in:
            return self._withdrawn(entry.withdrawn_in, is_sent=is_recent)
        if fact.replaced_by and not is_recent:
            return Standing(
                "replaced",
                f"Turn {fact.replaced_by} replaced it with a newer statement"
                + (", and the context marks it as replaced." if entry.reason is None else "."),
                "If both still hold, add this one again with `remember`.",
            )
        if is_recent:
            return self._verbatim(fact.replaced_by)
        if entry.reason is None:
            how = "was added with `remember`" if is_added else "is carried as a fact, word for word"
            return Standing("fact", f"It {how}, beside the summary.", _IS_SENT)
        if is_added:
            return self._over_budget("It was added with `remember`, but")
        if recalled := self._recalled(fact.seq, words):
            return recalled
        if "budget" in entry.reason:
            return self._over_budget("It is a known fact, but")
        if "cap" in entry.reason or "keeps no facts" in entry.reason:
            cap = self._made.read.policy.facts_tokens
            return Standing(
                "over_cap",
                f"It is a known fact, but there is no room for it in the {cap:,} tokens that facts may take. "
                + self._recall_test(fact.seq),
                f"Raise the policy's `facts_tokens`. {_KEEP}",
                self._in_summary(self._fitted.text, words),
            )
        return self._absent(fact.seq, words, "It was not judged to be a lasting fact.")

    def of_turn(self, seq: int, text: str, words: frozenset[str]) -> Standing:
        sent = self._sent.get(seq)
        if sent and _holds(plain_text(sent.message), words):
            return self._verbatim(None)
        for each in self._stored.withdrawals:
            if not _holds(without_withdrawn(seq, text, [each]), words):
                is_asked_for = each in self._stored.notes.withdrawals
                return self._withdrawn(each.seq if is_asked_for else None, is_sent=False)
        return self._recalled(seq, words) or self._absent(seq, words, "No fact was taken from these words.")

    def _absent(self, seq: int, words: frozenset[str], about_facts: str) -> Standing:
        whole, recall = self._unfitted.get(seq), self._recall_test(seq)
        if whole and _holds(plain_text(whole.message), words):
            if evidence := self._in_summary(f"{self._fitted.text}\n{self._fitted.facts_text}", words):
                sentence = "The budget left this turn out, but the summary mentions it."
                return Standing("summary", sentence, self._more_budget(), evidence)
            return self._over_budget("It is a recent turn, but")
        if change := self._stored.changes.get(seq):
            advice = f"Give the agent the search tool, with which it can reopen turn {seq}. {_RECALL}"
            return Standing("trimmed", f"A fold has {change.how} this turn to save room. {recall}", advice)
        if seq > self._stored.covered_through:
            return self._left_out(seq, recall)
        if evidence := self._in_summary(f"{self._fitted.text}\n{self._fitted.facts_text}", words):
            sentence = (
                f"The turn is folded, and the summary mentions it, perhaps without its details. {recall}"
            )
            return Standing("summary", sentence, f"Check the summary's words. {_KEEP}", evidence)
        if self._in_summary(self._stored.text, words):
            return self._over_budget("The stored summary mentions it, but")
        sentence = f"The turn is folded, and the summary does not mention it. {about_facts} {recall}"
        return Standing("recallable", sentence, f"{self._recall_advice(seq)} {_KEEP}")

    def _verbatim(self, replaced_by: int | None) -> Standing:
        later = f" Turn {replaced_by} replaces it with a newer statement." if replaced_by else ""
        return Standing("verbatim", f"It is in the context word for word.{later}", _IS_SENT)

    def _withdrawn(self, asked_in: int | None, *, is_sent: bool) -> Standing:
        who = (
            f"The user asked in turn {asked_in} to have it forgotten" if asked_in else "`forget` withdrew it"
        )
        if is_sent:
            sentence = f"{who}, but its turn stays in the context until it is folded."
            return Standing("verbatim", sentence, "To remove it at once, `redact` the turn.")
        sentence = f"{who}, so it stays out of the summary, the facts and recall."
        return Standing(
            "withdrawn", sentence, "Nothing is wrong. If the user says it again, it counts again."
        )

    def _recalled(self, seq: int, words: frozenset[str]) -> Standing | None:
        report = self._made.context.report
        if seq not in report.recalled:
            return None
        own = (plain_text(turn.message) for turn in self._made.draft.turns if turn.seq == OWN)
        if seq in report.recalled_in_part and not any(_holds(text, words) for text in own if OPENING in text):
            return None
        advice = "The model gets it with this query. With another it may not."
        return Standing("recalled", "The query recalled this turn into the context.", advice)

    def _over_budget(self, opening: str) -> Standing:
        sentence = f"{opening} the budget of {self._made.draft.budget or 0:,} tokens left it out."
        return Standing("over_budget", sentence, self._more_budget())

    def _more_budget(self) -> str:
        if self._made.context.report.gave_way:
            return "It gave way to recalled turns. Raise `max_tokens`, or cap `recall_tokens`."
        return f"Raise `max_tokens`: with {self._made.unfitted.tokens:,}, nothing has to give way."

    def _left_out(self, seq: int, recall: str) -> Standing:
        if seq <= self._stored.start_after:
            sentence = f"A fold dropped this turn without a summary. {recall}"
            return Standing("trimmed", sentence, f"Let the policy run `summarize`. {_RECALL}")
        if any(turn.seq == seq for turn in self._made.read.view.turns):
            sentence = "A provider would refuse this turn, such as a tool's result whose call is not there."
            return Standing("left_out", sentence, "Store each tool call together with its results.")
        sentence = "No fold has taken this turn yet, and more turns are waiting than one read loads."
        return Standing("left_out", sentence, "Check that a worker is running: `turnfold status`.")

    def _recall_test(self, seq: int) -> str:
        does = "does" if seq in self._asked.context.report.recalled else "does not"
        return f"Your search, used as the query, {does} recall it."

    def _recall_advice(self, seq: int) -> str:
        if seq not in self._asked.context.report.recalled:
            return "Raise `max_tokens` or `recall_tokens` to give recall more room."
        if self._made.reading.query:
            return "The query did not recall it. `TURNFOLD_ENCODER=local` also matches by meaning."
        return _RECALL

    def _in_summary(self, text: str | None, words: frozenset[str]) -> str | None:
        """A sentence of it that holds all these words."""
        lines = (text or "").split("\n")
        sentences = [line[start:end] for line in lines for start, end in split(line, 0, len(line))]
        best = max(sentences, key=lambda each: len(words.intersection(terms(each))), default="")
        return best if _holds(best, words) else None


def _holds(text: str, words: frozenset[str]) -> bool:
    return words.issubset(terms(text))
