"""Prefloop's side of `best-of` and `clients`: its reward server, as a process, over HTTP."""

from benchmarks.compare import machine, servers
from benchmarks.compare.plan import CLIENTS, Plan, Result, Setting


def measure(plan: Plan) -> list[Result]:
    with servers.running(plan, "prefloop_reward_server", "--model", str(plan.reward_model)) as server:
        result = servers.time_requests(server, plan, "Prefloop", Setting())
    if plan.profile:
        _profile(plan)
    return [result]


def _profile(plan: Plan) -> None:
    """The profiler cannot see into the server, so this runs the server's scorer here, on the same texts."""
    from prefloop.modeling.scorer import load_scorer
    from prefloop.rendering.tokens import Tokens
    from prefloop.settings import Settings
    from prefloop.spec.train import default_token_budget
    from prefloop.storage.sources import folder_source

    terms = plan.terms
    scorer = load_scorer(folder_source(plan.reward_model), Settings(home=plan.home), devices=(terms.device,))
    budget = plan.token_budget or default_token_budget(terms.device)
    together = CLIENTS if terms.work == "clients" else 1
    with machine.new_profiler() as profiler:
        for start in range(0, len(terms.rows), together):
            rows = terms.rows[start : start + together]
            scorer.logits([Tokens(tuple(ids), 0) for row in rows for ids in row.texts], budget)
    print(machine.top_operators(profiler), flush=True)
