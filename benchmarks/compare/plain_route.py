"""The peer of `clients`: a plain FastAPI route that runs one forward pass for each request."""

import argparse
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.compare import servers
from benchmarks.compare.plan import Plan, Result
from benchmarks.local_server import HOST

IN_TURN, IN_THREADS = "one request at a time", "in FastAPI's thread pool"


class _Request(BaseModel):
    inputs: list[dict[str, str]]


def measure(plan: Plan) -> list[Result]:
    plan_file = plan.scratch / "route.json"
    plan_file.write_text(plan.model_dump_json())
    results = []
    for setting in plan.settings:
        with servers.running(plan, __name__, str(plan_file), str(setting.option)) as server:
            results.append(servers.time_requests(server, plan, "FastAPI route", setting))
    return results


def _create_app(plan: Plan, option: str) -> FastAPI:
    from benchmarks.compare import models, plain_scoring

    model, tokenizer = models.load_reward_model(plan, plan.terms.dtype), models.load_tokenizer(plan.terms)

    def score(request: _Request) -> dict[str, list[float]]:
        ids = tokenizer.encode(request.inputs[0]["text"], add_special_tokens=not tokenizer.chat_template)
        return {"scores": [plain_scoring.score(model, ids)]}

    async def score_in_turn(request: _Request) -> dict[str, list[float]]:
        return score(request)

    app = FastAPI()
    app.post("/v1/score")(score if option == IN_THREADS else score_in_turn)
    app.get("/readyz")(lambda: {})
    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("plan", type=Path)
    parser.add_argument("option", choices=[IN_TURN, IN_THREADS])
    arguments = parser.parse_args()
    app = _create_app(Plan.model_validate_json(arguments.plan.read_text()), arguments.option)
    # While the route holds the event loop, uvicorn would take the waiting clients' connections for idle ones.
    uvicorn.run(app, host=HOST, port=arguments.port, access_log=False, timeout_keep_alive=3600)


if __name__ == "__main__":
    main()
