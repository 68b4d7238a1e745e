"""The invariants of what is stored. Each is a query for the rows of one batch that break it."""

from typing import Any

from sqlalchemy import BigInteger, Integer, Text, all_, case, cast, exists, func, literal, or_, select
from sqlalchemy.sql.functions import coalesce

from turnfold.models import conversations, facts, policies, summaries, turns
from turnfold.models.base import metadata
from turnfold.models.index import index_batches, index_outlines, index_postings, user_memory
from turnfold.storage.batches import within
from turnfold.storage.queries import AnySelect, Expression
from turnfold.tenants import DEFAULT_NAME, MARK

# All that a conversation's deletion must reach.
CONVERSATION_TABLES = [table for table in metadata.sorted_tables if "conversation_id" in table.c]


def _turns(t: Any) -> AnySelect:
    def before(column: Expression) -> Expression:
        return func.lag(column, 1, cast(0, column.type)).over(partition_by=t.conversation_id, order_by=t.seq)

    return select(
        t.conversation_id.label("id"),
        *t["seq", "role", "pinned", "redacted", "tokens"],
        t.id.label("turn_id"),
        func.json_typeof(t.metadata).label("metadata_type"),
        before(t.seq).label("previous"),
        (t.running_tokens - before(t.running_tokens)).label("added"),
    ).where(within(t.conversation_id))


def _summaries(s: Any) -> AnySelect:
    chain: dict[str, Any] = {"partition_by": [s.conversation_id, s.generation], "order_by": s.number}
    marks = s["through", "start_after", "reach"]
    return select(
        s.conversation_id.label("id"),
        *s["number", "generation", "parent", "first_seq", "last_seq", "resume_seq", "held"],
        *s["settled_seq", "settled_tokens"],
        *marks,
        *(func.lag(mark, 1, 0).over(**chain).label(f"was_{mark.name}") for mark in marks),
        s.text.is_not(None).label("has_text"),
        func.lag(s.number).over(**chain).label("previous"),
        func.lead(s.number).over(**chain).is_(None).label("newest"),
    ).where(within(s.conversation_id))


# The batch's rows, each read once. The letters below stand for their columns.
_INDEXED = func.turnfold.indexed_through(conversations.c.id, type_=Integer).label("indexed")
CONVERSATIONS = select(conversations, _INDEXED).where(within(conversations.c.id)).cte("c")
TURNS = _turns(turns.c).cte("t")
SUMMARIES = _summaries(summaries.c).cte("s")
_HEADS = select(SUMMARIES).where(SUMMARIES.c.newest).cte("h")
_FACTS = select(
    facts.c.conversation_id.label("id"),
    *facts.c["generation", "seq", "summary", "replaced_by", "replaced_in"],
).where(within(facts.c.conversation_id))
c, t, s, h, f = CONVERSATIONS.c, TURNS.c, SUMMARIES.c, _HEADS.c, _FACTS.cte("f").c
_COUNTED = (
    select(
        t.id,
        func.max(t.seq).label("last_seq"),
        func.max(t.seq).filter(t.role == "user").label("last_user_seq"),
        coalesce(func.min(t.seq).filter(t.role != "system") - 1, func.max(t.seq)).label("leading_turns"),
    )
    .group_by(t.id)
    .cte("n")
)
n = _COUNTED.c
_CURRENT = (s.id == c.id) & (s.number == c.summary)


def _fault(id: Expression, sentence: str, *values: Expression) -> AnySelect:
    """Each %s in the sentence takes one of the values."""
    return select(id.label("id"), func.format(sentence, *values).label("detail"))


def _or(value: Expression, word: str) -> Expression:
    return coalesce(cast(value, Text), word)


def _miscounted(name: str, sentence: str) -> AnySelect:
    counted = coalesce(n[name], 0)
    fault = _fault(c.id, sentence, c[name], counted)
    return fault.outerjoin_from(CONVERSATIONS, _COUNTED, n.id == c.id).where(c[name] != counted)


def _wrong_head(head: Expression, generation: Expression) -> AnySelect:
    sentence = f"{head.name} is %s, but the newest of its generation is %s"
    return (
        _fault(c.id, sentence, _or(head, "unset"), _or(h.number, "none"))
        .outerjoin_from(CONVERSATIONS, _HEADS, (h.id == c.id) & (h.generation == generation))
        .where(head.is_distinct_from(h.number))
    )


def _terms_past_the_end(entries: Expression) -> AnySelect:
    table = entries.table
    past = func.substr(entries, func.length(entries) - 3) >= func.int4send((c.indexed + 1) * 4)
    return _fault(c.id, f"{table.name} holds terms past the end of the index, turn %s", c.indexed).where(
        select(func.bool_or(past)).where(table.c.conversation_id == c.id).scalar_subquery()
    )


_TOKENS_AT_END = func.turnfold.running_tokens(c.id, c.last_seq)
# The marks are those of the summary, or later ones if the policy chose to leave some turns alone.
_SETTLED_TOKENS = case(
    (c.settled_seq == coalesce(s.settled_seq, 0), coalesce(s.settled_tokens, 0)),
    else_=func.turnfold.running_tokens(c.id, c.settled_seq),
)
_NEWEST_GENERATION = func.greatest(c.generation, c.draft_generation)
_HEAD_OF_FACT = case(
    (f.generation == c.generation, coalesce(c.summary, 0)),
    (f.generation == c.draft_generation, coalesce(c.draft_summary, 0)),
)
_OUTLINE_BYTES = select(func.sum(func.length(index_outlines.c.records))).where(
    index_outlines.c.conversation_id == c.id
)

_tenant_of = func.turnfold.tenant_of
# The three forms that `Tenant.key` gives.
_KEY_FORMS = f"^([^{MARK}]|{MARK * 3}|{MARK}(?!{DEFAULT_NAME}{MARK})[^{MARK}]+{MARK}.)"
_KIN = conversations.alias("kin").c
_FAMILIES = select(c.family).where(c.family.is_not(None)).distinct().subquery()
# Once for each family, not for each of its members.
_MIXED_FAMILIES = select(_FAMILIES.c.family).where(
    select(func.min(_tenant_of(_KIN.id)) != func.max(_tenant_of(_KIN.id)))
    .where(_KIN.family == _FAMILIES.c.family)
    .scalar_subquery()
)

CHECKS: dict[str, list[AnySelect]] = {
    "turns": [
        _fault(t.id, "turn %s is missing; the next is %s", t.previous + 1, t.seq)
            .where(t.seq != t.previous + 1),
        _miscounted("last_seq", "the turns end at %2$s, but last_seq is %1$s"),
    ],
    "counters": [
        _miscounted("last_user_seq", "last_user_seq is %s, but the turns give %s"),
        _miscounted("leading_turns", "leading_turns is %s, but the turns give %s"),
        _fault(c.id, "running_tokens is %s, but the last turn gives %s", c.running_tokens, _TOKENS_AT_END)
            .where(c.running_tokens != _TOKENS_AT_END),
        # A redacted turn still counts as it was first written.
        _fault(t.id, "turn %s adds %s to running_tokens, but has %s tokens", t.seq, t.added, t.tokens)
            .where(t.seq == t.previous + 1)
            .where(case((t.pinned, t.added != 0), (t.redacted, t.added < 0), else_=t.added != t.tokens)),
        _fault(c.id, "summary %s is past last_summary, which is %s", h.number, c.last_summary)
            .where(h.id == c.id, h.number > c.last_summary),
        _fault(c.id, "the thresholds count from turn %s and token %s, which fits neither the summary nor the "
            "turns", c.settled_seq, c.settled_tokens)
            .outerjoin_from(CONVERSATIONS, SUMMARIES, _CURRENT)
            .where(or_(
                ~c.settled_seq.between(coalesce(s.settled_seq, 0), c.last_seq),
                c.settled_tokens != _SETTLED_TOKENS,
            )),
    ],
    "chain": [
        _wrong_head(c.summary, c.generation),
        _wrong_head(c.draft_summary, c.draft_generation),
        _fault(c.id, "summary %s is of generation %s, which has not begun", h.number, h.generation)
            .where(h.id == c.id, h.generation > _NEWEST_GENERATION),
        _fault(c.id, "draft_generation is not newer than generation")
            .where(c.draft_generation <= c.generation),
        _fault(s.id, "summary %s follows %s, but its parent is %s", s.number, s.previous,
            _or(s.parent, "unset"))
            .where(s.previous.is_not(None), s.parent.is_distinct_from(s.previous)),
        # The oldest that is left may have a pruned parent, but not one in another chain.
        _fault(s.id, "summary %s has the parent %s, which is not of its chain", s.number, s.parent)
            .where(s.previous.is_(None), or_(
                s.parent >= s.number,
                exists().where(summaries.c.conversation_id == s.id, summaries.c.number == s.parent),
            )),
    ],
    "coverage": [
        _fault(s.id, "summary %s took turns %s to %s and covers up to %s, but its parent covers up to %s",
            s.number, s.first_seq, s.last_seq, s.through, s.was_through)
            .where(s.parent.is_not_distinct_from(s.previous), or_(
                s.through < s.was_through, s.start_after < s.was_start_after, s.reach < s.was_reach,
                s.first_seq.not_in([s.was_through + 1, s.was_start_after + 1]),
                (s.through > s.was_through) & ((s.first_seq != s.was_through + 1) | (s.last_seq < s.through)),
            )),
        _fault(s.id, "summary %s has marks out of order: through %s, start_after %s, reach %s%s, "
            "last turn %s", s.number, s.through, s.start_after, s.reach,
            literal(", resume_seq ") + cast(s.resume_seq, Text), c.last_seq)
            .where(s.id == c.id, or_(
                s.through < 0, s.through > s.start_after, s.start_after > s.reach, s.reach > c.last_seq,
                s.resume_seq <= s.through,
            )),
        _fault(s.id, "summary %s covers turns but has no text", s.number).where(s.through > 0, ~s.has_text),
        _fault(h.id, "summary %s does not hold the pinned turn %s", h.number, t.seq)
            .where(t.id == h.id, t.pinned, t.seq <= h.start_after, t.seq != all_(h.held)),
    ],
    "facts": [
        _fault(f.id, "a fact of turn %s refers to a turn past the last, which is %s", f.seq, c.last_seq)
            .where(f.id == c.id, func.greatest(f.seq, f.replaced_by) > c.last_seq),
        _fault(f.id, "a fact of turn %s comes from a summary that its chain does not have", f.seq)
            .where(f.id == c.id, or_(
                f.generation > _NEWEST_GENERATION, func.greatest(f.summary, f.replaced_in) > _HEAD_OF_FACT
            )),
        _fault(f.id, "a fact is left of the redacted turn %s", f.seq)
            .where(f.id == t.id, f.seq == t.seq, t.redacted),
    ],
    "index": [
        _fault(c.id, "the index ends at turn %s, past the last, which is %s", c.indexed, c.last_seq)
            .where(c.indexed > c.last_seq),
        _fault(c.id, "the index ends at turn %s, but the turns up to %s are folded", c.indexed, s.start_after)
            .where(_CURRENT, c.indexed < s.start_after),
        _fault(c.id, "the index ends at turn %s, but lacks some before it", c.indexed)
            .where(cast(c.indexed, BigInteger) * 6 != _OUTLINE_BYTES.scalar_subquery()),
        _terms_past_the_end(index_batches.c.entries),
        _terms_past_the_end(index_postings.c.postings),
    ],
    "schedule": [
        _fault(c.id, "a fold is wanted, running or parked, but the sweep would never find it")
            .where(func.num_nonnulls(c.due_at, c.sweep_at) < 2, or_(
                c.parked,
                func.num_nonnulls(c.due_at, c.sweep_at, c.lease, c.requested_seq, c.draft_generation) > 0,
            )),
        _fault(c.id, "its lease has no end").where(c.lease.is_not(None), c.lease_until.is_(None)),
        _fault(c.id, "its policy is not stored")
            .where(func.turnfold.policy_key(c.id, c.policy).not_in(select(policies.c.name))),
    ],
    "tenants": [
        _fault(c.id, "it is stored under a key that no tenant's client can reach")
            .where(~c.id.regexp_match(_KEY_FORMS)),
        _fault(c.id, "its user is stored under a key that no erasure can reach")
            .where(~c.user_id.regexp_match(_KEY_FORMS)),
        _fault(c.id, "its user belongs to another tenant")
            .where(c.user_id.is_not(None), _tenant_of(c.user_id) != _tenant_of(c.id)),
        _fault(c.id, "its policy is not a name, and may lead to another tenant's")
            .where(func.starts_with(c.policy, MARK)),
        _fault(c.id, "it has no user, but holds memory for a user's other conversations")
            .where(user_memory.c.conversation_id == c.id, within(user_memory.c.conversation_id))
            .where(c.user_id.is_(None)),
    ],
    "forks": [
        _fault(c.id, "its family of forks has members in several tenants")
            .where(c.family.in_(_MIXED_FAMILIES)),
        _fault(t.id, "turns %s and %s have the same id", func.min(t.seq), func.max(t.seq))
            .where(t.turn_id.is_not(None)).group_by(t.id, t.turn_id).having(func.count() > 1),
    ],
    "details": [
        _fault(c.id, "it is listed at another time than that of its last append")
            .where(c.listed_at != c.updated_at),
        _fault(c.id, "its metadata is not an object").where(func.json_typeof(c.metadata) != "object"),
        _fault(t.id, "the metadata of turn %s is not an object", t.seq).where(t.metadata_type != "object"),
    ],
    "orphans": [
        _fault(table.c.conversation_id, f"{table.name} has rows for it, but there is no such conversation")
            .where(within(table.c.conversation_id), table.c.conversation_id.not_in(select(c.id)))
        for table in CONVERSATION_TABLES
    ],
}  # fmt: skip
