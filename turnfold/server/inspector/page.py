"""The page's own files. They hold no data, so they need no key."""

from functools import cache
from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import RedirectResponse

router = APIRouter(include_in_schema=False)

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"  # so the browser refuses any string as HTML
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@cache
def _files() -> dict[str, bytes]:
    folder = files("turnfold.server.inspector") / "static"
    return {file.name: file.read_bytes() for file in folder.iterdir() if _ending(file.name) in _TYPES}


def _ending(name: str) -> str:
    return name.rpartition(".")[2]


@router.get("/")
@router.get("/inspector")
async def to_page() -> Response:
    """Relative, as the page's own addresses are, so that all of it works under a reverse proxy's prefix."""
    return RedirectResponse("inspector/")


@router.get("/inspector/")
async def page() -> Response:
    return await page_file("index.html")


@router.get("/inspector/{name}")
async def page_file(name: str) -> Response:
    if name not in _files():
        raise HTTPException(404)
    return Response(_files()[name], media_type=_TYPES[_ending(name)], headers=_HEADERS)
