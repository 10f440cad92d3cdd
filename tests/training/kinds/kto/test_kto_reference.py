"""The reference: which model it is, and that its log-probs are computed once."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from prefloop.storage.layout import Layout
from prefloop_worker.training.core.state_files import SavedTensors
from prefloop_worker.training.kinds.kto.rows import MATCHED, MISMATCHED
from tests.support.published import disturb, publish, tiny_network
from tests.support.tiny import tiny_model
from tests.support.training import Attempt, attempt, label_rows, train

LORA = {"lora": {"r": 2}}


def known(objective):
    return int(np.isfinite(objective.rows.cache.values).sum())


def test_the_reference_runs_once_for_each_text_and_only_when_a_step_needs_it(settings, kto_spec):
    objective = attempt(settings, kto_spec()).objective()
    reference, tokens, cached = objective.reference.network, [], []

    for step in range(1, 10):
        before = reference.tokens_computed
        objective.step(step)
        tokens.append(reference.tokens_computed - before)
        cached.append(known(objective))

    assert tokens[0] == 0  # the policy's own first pass is the reference's
    assert cached[:3] == [8, 24, 40]
    assert cached[5] == 48
    assert tokens[6:] == [0, 0, 0]


def test_a_prompt_is_computed_once_for_its_matched_and_mismatched_completions(settings, kto_spec):
    rows = [{"prompt": letter * 200, "completion": f"{letter}{i}", "label": i == 0} for letter in "ab" for i in (0, 1)]
    objective = attempt(settings, kto_spec(rows)).objective()
    before = objective.reference.network.tokens_computed

    objective.rows.reference_log_probs([0, 1, 2, 3])

    assert 400 < objective.reference.network.tokens_computed - before < 430


def test_the_first_steps_shortcut_gives_the_references_own_values(settings, kto_spec):
    spec = kto_spec(model={"lora": {"r": 2, "dropout": 0.5}})
    stepped, fresh = attempt(settings, spec).objective(), attempt(settings, spec).objective()
    stepped.optimizer.schedule(1, 2)

    stepped.step(1)

    rows = stepped.batches[1]
    torch.testing.assert_close(stepped.rows.reference_log_probs(rows), fresh.rows.reference_log_probs(rows))


@pytest.mark.parametrize("model", [{}, {"lora": {"r": 2, "dropout": 0.1}}], ids=["full", "lora"])
def test_a_resumed_run_equals_an_unbroken_one(settings, kto_spec, model):
    options = {"max_steps": 7, "eval_every": 3, "token_budget": 150}
    spec = kto_spec(model=model, data={"eval_fraction": 0.2}, train=options)
    whole, stopped = train(settings, spec), train(settings, spec, stop_after=2)

    assert known(stopped.next().objective()) == 24
    resumed = stopped.resumed()

    torch.testing.assert_close(resumed.state(), whole.state(), atol=0, rtol=0)
    for name in ("train/loss", "train/kl_raw", "eval/loss", "eval/kl"):
        assert stopped.curve(name) | resumed.curve(name) == whole.curve(name)


def test_a_lost_or_cut_cache_is_filled_again(settings, kto_spec):
    spec = kto_spec(train={"max_steps": 5})
    whole, stopped = train(settings, spec), train(settings, spec, stop_after=3)
    [cache] = Layout(settings.artifact_dir).job_cache(stopped.task.job_id).glob("reference-*")
    cache.write_bytes(cache.read_bytes()[:50])

    assert stopped.resumed().curve("train/loss")[5] == pytest.approx(whole.curve("train/loss")[5], abs=1e-5)


def test_any_change_to_what_the_reference_reads_empties_the_cache(settings, hub, tmp_path, base, kto_spec):
    first, second = (hub.add("owner/tiny", each) for each in (Path(base), tiny_model(tmp_path / "other", seed=1)))
    model = {"base": "owner/tiny", "revision": first}
    done = train(settings, kto_spec(model=model))

    def known_with(**sections):
        again = attempt(settings, kto_spec(**sections | {"model": model | sections.get("model", {})}))
        again.task.job_id = done.task.job_id
        return known(again.objective())

    assert known_with(kto={"beta": 0.5}, train={"batch_size": 3}) == 24
    assert known_with(model={"format": "vicuna"}) == 0
    assert known_with(data={"max_length": 32}) == 0
    assert known_with(model={"revision": second}) == 0
    assert known_with(model={"dtype": "bfloat16"}) == 0
    assert known_with(train={"seed": 1}) == 0  # other partners


def test_new_weights_in_the_same_folder_empty_the_cache(settings, tmp_path, base, kto_spec):
    stopped = train(settings, kto_spec(train={"max_steps": 3}), stop_after=2)
    from_the_start = Attempt(stopped.task.model_copy(update={"attempt": 2}), settings, None)
    assert known(from_the_start.objective()) > 0
    shutil.copy(tiny_model(tmp_path / "other", seed=1) / "model.safetensors", base)

    assert known(from_the_start.objective()) == 0


@pytest.mark.parametrize("model", [{}, LORA], ids=["full", "lora"])
def test_a_published_adapter_is_part_of_the_reference(settings, tmp_path, kto_spec, model):
    earlier = tiny_network(settings, tmp_path / "base", "policy", **LORA)
    disturb(earlier.network)
    # At this rate the second step, which does run the reference, still has the starting policy.
    options = {"learning_rate": 1e-12}
    run = train(settings, kto_spec(model=model | {"base": publish(settings, "earlier", earlier)}, train=options))
    without_it = train(settings, kto_spec(model=model, train=options))

    assert run.curve("train/loss") == pytest.approx({1: 0.5, 2: 0.5}, abs=1e-5)
    assert run.curve("train/kl_raw") == pytest.approx({1: 0, 2: 0}, abs=1e-4)
    assert abs(run.curve("train/log_prob_desirable")[1] - without_it.curve("train/log_prob_desirable")[1]) > 0.1


@pytest.mark.parametrize("tied", [True, False], ids=["tied", "untied"])
def test_chatml_tokens_added_under_lora_start_at_the_reference_then_train_and_reload(
    settings, tmp_path, kto_spec, tied
):
    base = str(tiny_model(tmp_path / "bare", tie_word_embeddings=tied))
    spec = kto_spec(model=LORA | {"base": base, "format": "chatml"}, train={"learning_rate": 1e-2})
    rows, columns = list(range(len(label_rows()))), [MATCHED, MISMATCHED]
    objective = attempt(settings, spec).objective()
    new_ids = objective.network.renderer.new_token_ids
    start_rows = objective.network.model.get_input_embeddings()(torch.tensor(new_ids)).detach()
    reference = objective.rows.reference_log_probs(rows)
    assert len(new_ids) == 2
    torch.testing.assert_close(objective.rows.policy_log_probs(rows, columns), reference)

    run = train(settings, spec)
    objective.optimizer.restore(SavedTensors.of(run.checkpoint()))
    trained = objective.rows.policy_log_probs(rows, columns)
    reloaded = attempt(settings, kto_spec(model=LORA | {"base": run.publish("chatty")})).objective()

    loaded_rows = reloaded.network.model.get_input_embeddings()(torch.tensor(new_ids))
    assert (loaded_rows - start_rows).abs().amax(1).min() > 1e-3
    torch.testing.assert_close(reloaded.rows.policy_log_probs(rows, columns), trained, atol=1e-3, rtol=0)
    objective.rows.cache.values[:] = np.nan
    torch.testing.assert_close(objective.rows.reference_log_probs(rows), reference)
