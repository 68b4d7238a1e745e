DROP TABLE turnfold.turn_digests;
