DROP TABLE turnfold.user_memory;
ALTER TABLE turnfold.index_postings DROP user_id;
