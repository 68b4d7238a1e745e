"""Encoders turn text into vectors, for recall by meaning. Only a configured one loads numpy or a model."""
