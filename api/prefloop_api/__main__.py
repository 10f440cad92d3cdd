"""`python -m prefloop_api [--host HOST] [--port PORT]`"""

import argparse
import sys

from prefloop.errors import PrefloopError
from prefloop.logs import configure_logging
from prefloop.serving.server import serve
from prefloop_api.app import create_app
from prefloop_api.settings import ApiSettings


def run(host: str, port: int) -> None:
    settings = ApiSettings()
    configure_logging("api", settings)
    serve(create_app(settings), host, port)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m prefloop_api", description="Serve Prefloop's API.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    try:
        run(arguments.host, arguments.port)
    except PrefloopError as error:
        sys.exit(f"Error: {error.message}")


if __name__ == "__main__":
    main()
