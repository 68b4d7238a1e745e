"""An OpenAI-compatible endpoint that stores each history, and sends its compacted context upstream."""

from turnfold.server.proxy.routes import prepare, router

__all__ = ["prepare", "router"]
