"""A read-only page that shows why a context holds what it does, and the routes that feed it."""

from fastapi import APIRouter

from turnfold.server.inspector import page, routes

router = APIRouter()
router.include_router(page.router)
router.include_router(routes.router)
