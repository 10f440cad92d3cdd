"""Schemathesis sends what the OpenAPI document allows, and what it does not."""

import pytest


@pytest.mark.slow
def test_no_generated_request_gets_a_server_error(start_server, zoo_settings):
    import schemathesis
    from hypothesis import HealthCheck, given, settings
    from hypothesis import strategies as st

    # With the score-only key an invented name is refused outright, rather than looked for on the hub.
    server = start_server(zoo_settings, reward_model="chat", api_key="admin-key", score_key="score-key")
    headers = {"Authorization": "Bearer score-key"}
    schema = schemathesis.openapi.from_dict(server.get("/openapi.json", headers=headers).json())
    statuses = set()

    for operation in (result.ok() for result in schema.get_all_operations()):

        @given(
            case=st.one_of([operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]),
            real_model=st.booleans(),
        )
        @settings(max_examples=60, deadline=None, database=None, derandomize=True, suppress_health_check=[*HealthCheck])
        def send(case, real_model):
            if real_model and isinstance(case.body, dict):
                case.body.pop("model", None)
            if real_model and case.path_parameters:
                case.path_parameters["name"] = "six"
            response = case.call(base_url=server.url, headers=headers, timeout=240)
            statuses.add((case.path, response.status_code))
            assert response.status_code < 500, response.text

        send()

    assert {("/v1/score", 200), ("/v1/score", 422), ("/models/{name}/get_reward", 200)} <= statuses
