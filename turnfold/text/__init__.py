"""Plain text: tokens, words, sentences and encodings. It knows nothing of messages."""
