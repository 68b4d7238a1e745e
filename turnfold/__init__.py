"""Background compaction for long AI conversations."""
