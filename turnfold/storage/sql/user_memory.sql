-- What a conversation gives to its user's other conversations.

-- Call it, with the row locked, whenever turns or facts change other than by an append or a fold.
CREATE FUNCTION turnfold.drop_user_memory(conversation text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE turnfold.conversations SET memory_at = clock_timestamp() WHERE id = conversation AND user_id IS NOT NULL;
    IF FOUND THEN
        DELETE FROM turnfold.user_memory WHERE conversation_id = conversation;
    END IF;
END $$;
