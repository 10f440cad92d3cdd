"""The dashboard's files, and the chart library out of its own package."""

import os
from importlib.util import find_spec
from pathlib import Path

from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

FOLDER = Path(__file__).parent / "static"

_CHART_LIBRARY = "plotly.min.js"
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    # The hash is the empty text's: the chart library adds an empty <style>, and fills it from script.
    "style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='",
    "img-src 'self' blob:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # The browser asks each time, so that an upgrade never mixes old modules with new ones.
    "Cache-Control": "no-cache",
}


class DashboardFiles(StaticFiles):
    def __init__(self) -> None:
        super().__init__(directory=FOLDER)

    def lookup_path(self, path: str) -> tuple[str, os.stat_result | None]:
        # Found without importing it: only its JavaScript is used.
        if path == _CHART_LIBRARY and (package := find_spec("plotly")) and package.origin:
            script = Path(package.origin).parent / "package_data" / path
            return str(script), script.stat()
        return super().lookup_path(path)

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        if path.endswith(".js"):  # some systems' tables give a type that browsers refuse for modules
            response.headers["Content-Type"] = "text/javascript; charset=utf-8"
        return response
