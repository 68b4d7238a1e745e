"""The fault run: writers, readers and workers under seeded faults, and then an independent check."""
