"""Statements against Postgres, and the connections that run them."""
