"""A route for each of the client's methods, named as the method is."""

from fastapi import APIRouter

from turnfold.server.api import accounts, conversations, facts, policies, turns

# Routes are tried in order, and a chat's own come first.
ROUTERS: list[APIRouter] = [each.router for each in (turns, conversations, facts, policies, accounts)]
