CREATE TABLE turnfold.user_memory (
    conversation_id text COLLATE "C" PRIMARY KEY
);
