ALTER TABLE turnfold.index_outlines ADD encoder text, ADD vector_bits smallint, ADD vectors bit varying;
-- Signs do not compress, and a scan of a long conversation is quicker when they stay in their row.
ALTER TABLE turnfold.index_outlines ALTER vectors SET STORAGE MAIN, SET (toast_tuple_target = 8160);
