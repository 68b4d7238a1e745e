-- Conversations first, as every statement takes them. No column has a default, so no table is rewritten.
ALTER TABLE turnfold.conversations ADD changed_through integer, ADD redactions integer, ADD large_through integer, ADD analyzer text, ADD reindex_from integer;
ALTER TABLE turnfold.conversations ADD stalls smallint, ADD alone boolean, ADD piece_window integer;
ALTER TABLE turnfold.policies ADD additions json;
ALTER TABLE turnfold.summaries ADD format text, ADD reader smallint, ADD state_items json, ADD notes text;
ALTER TABLE turnfold.turns ADD request json, ADD utc_offset smallint;
ALTER TABLE turnfold.workers ADD analyzer text, ADD learned json;

DROP FUNCTION turnfold.without_thinking;
