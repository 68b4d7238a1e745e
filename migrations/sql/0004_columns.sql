-- The column has no default, so the table is not rewritten. The index starts empty, but takes one scan to build.
ALTER TABLE turnfold.conversations ADD quiet_at timestamptz;
CREATE INDEX conversations_quiet ON turnfold.conversations (quiet_at) WHERE quiet_at IS NOT NULL AND due_at IS NULL;
