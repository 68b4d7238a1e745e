"""Embedded Postgres, Redis and workers on loopback."""
