-- Erases a user's or a tenant's conversations, each of them whole. A NULL user is any.

-- The user is checked under the lock: the id may have been deleted and taken by another user since it was listed.
CREATE FUNCTION turnfold.erase_conversation(conversation text, user_key text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '10s' AS $$
BEGIN
    PERFORM FROM turnfold.conversations c WHERE c.id = conversation AND (user_key IS NULL OR c.user_id = user_key) FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    RETURN turnfold.delete_conversation(conversation);
END $$;

-- Erases those that nobody holds, until about `most_turns` are gone, and returns their keys. It waits for no
-- conversation while it holds others, so it takes part in no deadlock.
CREATE FUNCTION turnfold.erase_unheld(keys text[], user_key text, most_turns integer) RETURNS SETOF text
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    conversation text COLLATE "C";
    size integer;
BEGIN
    FOREACH conversation IN ARRAY keys LOOP
        SELECT c.last_seq INTO size FROM turnfold.conversations c WHERE c.id = conversation FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        IF turnfold.erase_conversation(conversation, user_key) THEN
            RETURN NEXT conversation;
            most_turns := most_turns - size;
            EXIT WHEN most_turns <= 0;
        END IF;
    END LOOP;
END $$;
