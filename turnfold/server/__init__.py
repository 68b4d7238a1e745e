"""The HTTP API, the proxy and the inspector: a thin shell over `AsyncTurnfold`."""
