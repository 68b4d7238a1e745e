"""Terms, ranking and packing for recall. No I/O."""
