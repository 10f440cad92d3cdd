"""The OpenAPI page at /docs. It asks no other host for anything: Swagger UI's files come out of a package."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

_FOLDER = Path(__file__).parent / "static"


def add_docs_page(app: FastAPI) -> None:
    @app.api_route("/docs", methods=["GET", "HEAD"], include_in_schema=False)
    async def docs_page() -> FileResponse:
        return FileResponse(_FOLDER / "index.html")

    app.mount("/docs", StaticFiles(directory=_FOLDER, packages=[("fastapi_offline", "static")]))
