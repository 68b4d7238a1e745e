"""Facts and extracts: what is kept word for word from folded turns. No I/O."""
