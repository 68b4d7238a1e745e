"""Seeded, hostile input for the text, format and import parsers. `make fuzz` runs the timed form."""
