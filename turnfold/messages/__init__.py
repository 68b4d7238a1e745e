"""Messages in any provider's format: checks, text, tokens and cuts. No I/O."""
