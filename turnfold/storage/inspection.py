"""One conversation's state, for operators. Nothing here takes a lease or writes."""

from turnfold.storage import folds
from turnfold.storage.statement import Program, Statement
from turnfold.storage.status import Record, many, one

_STATE = """
SELECT policy, last_seq, running_tokens AS history_tokens, updated_at, CASE
        WHEN lease_until > now() THEN 'running' WHEN parked THEN 'parked'
        WHEN retry_at > now() THEN 'backing_off'
        WHEN due_at IS NOT NULL THEN 'due' ELSE 'idle'
    END AS state,
    draft_generation IS NOT NULL AS rebuilding, worker, attempts, error_kind, error,
    calls, prompt_tokens, completion_tokens
FROM c
"""
_FACTS = """
SELECT f.seq, f.text, f.speaker, f.date, f.kind, f.replaced_by
FROM turnfold.facts f JOIN c ON f.conversation_id = c.id AND f.generation = c.generation
ORDER BY f.seq DESC, f.text DESC LIMIT %(facts)s
"""
_SUMMARIES = """
SELECT s.number, s.parent, s.generation, CASE
        WHEN s.number = c.summary THEN 'current' WHEN s.generation = c.draft_generation THEN 'draft'
        ELSE 'superseded'
    END AS state,
    s.first_seq, s.last_seq, s.through, s.step, s.model, s.prompt_version, s.tokens, s.calls, s.prompt_tokens,
    s.completion_tokens, s.seconds, s.worker, s.created_at, s.text, s.decision
FROM turnfold.summaries s JOIN c ON s.conversation_id = c.id
WHERE s.number = c.summary OR s.number IN (
    SELECT number FROM turnfold.summaries
    WHERE conversation_id = c.id ORDER BY number DESC LIMIT %(summaries)s
) ORDER BY s.number
"""
_DETAILS = f"""
WITH c AS (SELECT * FROM turnfold.conversations WHERE id = %(id)s)
SELECT {one(_STATE)}, {many(_FACTS)}, {many(_SUMMARIES)},
    (SELECT count(*) FROM turnfold.facts WHERE conversation_id = c.id AND generation = c.generation),
    (SELECT count(*) FROM turnfold.summaries WHERE conversation_id = c.id)
FROM c
"""
# What turnfold.claim returns, without the claim.
_PEEK = """
SELECT json_build_object(
    'conversation', to_jsonb(c) || jsonb_build_object('lease', gen_random_uuid()),
    'policy', (SELECT definition::text FROM turnfold.policies WHERE name = c.policy),
    'summary', (
        SELECT s FROM turnfold.summaries s WHERE s.conversation_id = c.id
            AND s.number = CASE WHEN c.draft_generation IS NULL THEN c.summary ELSE c.draft_summary END
    ),
    'waited', 0,
    'pool_failures', p.failures,
    'pool_pauses', p.pauses,
    'pool_paused', greatest(date_part('epoch', p.paused_until - now()), 0),
    'others_succeeded', false
) FROM turnfold.conversations c, turnfold.pool p WHERE c.id = %s
"""


def details(conversation_id: str, facts: int | None, summaries: int | None) -> Program[Record | None]:
    """The state, with the newest so many facts and summaries, oldest first. A limit of None gives all."""
    params = {"id": conversation_id, "facts": facts, "summaries": summaries}
    rows = yield Statement(_DETAILS, params, patient=True)
    if not rows:
        return None
    state, found, chain, fact_count, summary_count = rows[0]
    counts = {"fact_count": fact_count, "summary_count": summary_count}
    return {**state, **counts, "facts": found[::-1], "summaries": chain}


def peek(conversation_id: str) -> Program[folds.Lease | None]:
    """The lease that a worker would get now. Its token is held by nobody, so it can store nothing."""
    rows = yield Statement(_PEEK, (conversation_id,))
    return folds.to_lease(conversation_id, rows[0][0]) if rows else None
