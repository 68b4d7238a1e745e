-- `policy_key` takes the collation of a conversation's id, which the primary key does not have. Without this index,
-- a function that forbids sequential scans gets so high a cost that Postgres compiles its plan at every call.
CREATE INDEX policies_by_key ON turnfold.policies (name COLLATE "C");
