ALTER TABLE turnfold.pool NO INHERIT turnfold.endpoints;
ALTER TABLE turnfold.recent_calls NO INHERIT turnfold.call_counts;
DROP TABLE turnfold.endpoints, turnfold.call_counts, turnfold.quota_waits;
ALTER TABLE turnfold.pool DROP name;
ALTER TABLE turnfold.recent_calls DROP endpoint, DROP tenant;
ALTER TABLE turnfold.workers DROP endpoints;
