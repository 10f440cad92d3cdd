"""`python -m prefloop_reward_server`: the reward server as a process. It needs no database and no broker."""

import argparse
import logging
import os
import signal
import sys

from prefloop.errors import PrefloopError
from prefloop.logs import configure_logging
from prefloop.machine import cuda_variables
from prefloop.serving.server import serve
from prefloop_reward_server.app import create_app
from prefloop_reward_server.settings import RewardServerSettings


def run(host: str, port: int, model: str | None = None) -> None:
    """Serve until SIGTERM or Ctrl-C. `model` becomes the default model, and the server stops if it cannot be loaded."""
    settings = RewardServerSettings()
    configure_logging("reward-server", settings)
    settings.reward_model = model or settings.reward_model
    # A bar drawn for each load would break up the log's lines. transformers reads this when it is imported.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.update(cuda_variables(os.environ))
    failures: list[Exception] = []

    def stop(error: Exception) -> None:
        failures.append(error)
        signal.raise_signal(signal.SIGTERM)

    app = create_app(settings, needs_default_model=bool(model), on_failed_start=stop)
    serve(app, host, port)
    if failures:
        raise failures[0]
    if app.state.scoring.pool.is_loading:
        logging.shutdown()
        os._exit(0)  # Python would wait for the loader thread, which may have an hour's download before it


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m prefloop_reward_server", description="Prefloop's reward server.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8001)
    parser.add_argument("--model", help="The default model: a published model, a hub id or a folder.")
    arguments = parser.parse_args()
    try:
        run(arguments.host, arguments.port, arguments.model)
    except PrefloopError as error:
        sys.exit(f"Error: {error.message}")


if __name__ == "__main__":
    main()
