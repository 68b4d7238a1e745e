DROP TABLE turnfold.user_memory;
