"""The model's summary: one call that reads as much as fits, and returns a summary and claims."""

from turnfold.errors import InvalidPolicy, ModelError
from turnfold.memory.extract import shorten
from turnfold.memory.layout import render_facts
from turnfold.messages.tokens import count_message
from turnfold.steps.handlers import CompressInput, Compression
from turnfold.summarizers import prompt
from turnfold.summarizers.replies import read_reply
from turnfold.summarizers.retelling import retells_rules
from turnfold.summarizers.transcript import Piece, Section, choose_mark, defuse, read_piece
from turnfold.text.storable import storable
from turnfold.text.tokens import count_text

_FACT_TOKENS = 80  # of reply, for each fact asked for, with its share of the other lists
_KNOWN_FACTS_TOKENS = 400
_SMALLEST_PIECE = 96
_SMALLEST_SHARE = 256  # dividing the turns any finer costs more calls and helps no model
_ROOMY_WINDOW = 2500  # in a smaller one, facts would take the room of the turns


def summarize(request: CompressInput) -> Compression:
    """Raises ModelError for a reply that must not be stored. Try again with `attempt` raised by one."""
    guidance = request.params.get("instructions") or ""
    if not isinstance(guidance, str):
        raise InvalidPolicy(f"The step's `instructions` must be text, not {type(guidance).__name__}.")
    attempt = prompt.ATTEMPTS[min(request.attempt, len(prompt.ATTEMPTS) - 1)]
    rules = f"{attempt.rules}\n{storable(guidance)}".strip()
    window = request.model.window
    facts = attempt.facts if window >= _ROOMY_WINDOW and request.turns else 0
    # The summary is read again by the next call, so it may take only so much of a window.
    cap = min(request.max_tokens, window // 4)
    words = max(int(cap * attempt.words), 3)
    reply_room = min(int(cap * attempt.room) + 32 + request.attempt + facts * _FACT_TOKENS, window // 3)

    sections = _background(request, with_facts=window >= _ROOMY_WINDOW and attempt.share == 1)
    fixed = sum(map(count_message, prompt.build(sections, "@000000", words, facts, rules)))
    piece = _next_piece(request, window - reply_room - fixed, attempt.share)
    sections += piece.sections
    mark = choose_mark(sections)
    reply = request.model.complete(
        prompt.build(sections, mark, words, facts, rules),
        max_tokens=reply_room,
        schema=prompt.schema(facts) if facts else None,
    )
    try:
        shown = "\n".join(section.text for section in sections)
        text, claims = read_reply(reply.text, mark, shown)
        if retells_rules(text, shown):
            raise ModelError(
                "The model's reply retells its instructions, not the turns, so it was not stored. "
                "If this lasts, use a larger model."
            )
        text = _within_cap(text, request)
    except ModelError as error:
        error.usage = (reply.prompt_tokens, reply.completion_tokens)
        raise
    return Compression(text, claims, piece.resume, prompt.VERSION)


def _background(request: CompressInput, with_facts: bool) -> list[Section]:
    sections = []
    if request.summary:
        sections.append(Section(prompt.PREVIOUS, defuse(storable(request.summary))))
    if with_facts and (
        known := render_facts(request.facts, min(_KNOWN_FACTS_TOKENS, request.model.window // 10))
    ):
        sections.append(Section("known facts, kept separately", defuse(known.partition("\n")[2])))
    return sections


def _next_piece(request: CompressInput, room: int, share: float) -> Piece:
    if room < (_SMALLEST_PIECE if request.turns else 0):
        raise ModelError(
            f"The model's window of {request.model.window} tokens has no room for turns beside the "
            f"instructions and a summary of {count_text(request.summary or '')} tokens. "
            "Use a larger window or a smaller summary.",
            "rejected",
        )
    piece = read_piece(request.turns, request.offset, room)
    smaller = max(int(piece.tokens * share), _SMALLEST_SHARE)
    return read_piece(request.turns, request.offset, smaller) if smaller < piece.tokens else piece


def _within_cap(text: str, request: CompressInput) -> str:
    """A model chooses what to drop better than code does, so a summary far too long gets another try."""
    size, cap = request.count(text), request.max_tokens
    if size <= cap:
        return text
    if (request.attempt or size <= cap * 1.5) and (shorter := shorten(text, cap, request.count)):
        return shorter
    raise ModelError(
        f"The summary has {size} tokens, over its cap of {cap}. The next attempt asks for less.", "cut_off"
    )
