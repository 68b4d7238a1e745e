"""What holds for messages of every format: checks, text, tokens and cuts. No I/O."""
