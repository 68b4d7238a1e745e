"""Finding earlier turns: terms, ranking, packing and quoting. No I/O."""
