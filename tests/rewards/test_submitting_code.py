"""What the API makes of a reward's source."""

from tests.support.api import running_api, spec_for

HARMLESS = r'''
URL = r"http[s]?://(?:[a-zA-Z]|[0-9]|[$-_@.&+])+"
SITE = r"https?://(?:www\.)?[-a-zA-Z0-9@:%._+~#=]{1,256}"
TOOLS = ["http://localhost:8000","help@example.com"]

def score(completions, user, password, token, **kwargs):
    """Wants a header like Bearer YOUR_ACCESS_TOKEN_HERE."""
    return [f"postgresql://{user}:{password}@db/main" in each for each in completions]
'''


def submit(api, source):
    reward = {"python": {"source": source, "function": "score"}}
    spec = spec_for(api.upload(), kind="grpo", name="policy", rewards=[{"rule": "json"}, reward])
    return api.http.post("/v1/jobs", json=spec)


def test_code_needs_the_operators_leave(settings):
    with running_api(settings) as api:
        error = submit(api, HARMLESS).json()["error"]
    assert error["param"] == "rewards.1.python"
    assert "PREFLOOP_ALLOW_REWARD_CODE=1" in error["message"]


def test_a_secret_is_refused_with_its_line_and_what_only_looks_like_one_is_not(settings):
    settings.allow_reward_code = True
    with running_api(settings) as api:
        assert submit(api, HARMLESS).status_code == 202
        for secret in ("postgresql://me:hunter22@db/main", "Bearer sk-a1b2c3d4e5f6g7h8", "hf_" + "a" * 34):
            error = submit(api, f'{HARMLESS}ACCESS = "{secret}"\n').json()["error"]
            assert error["message"].startswith("rewards.1.python.source: Line 9 holds a key")
