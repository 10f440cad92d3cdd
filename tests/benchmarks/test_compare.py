"""The comparison with TRL runs, and refuses to compare unlike work. Nothing here depends on how long anything takes."""

import pytest

from benchmarks.compare import samples, trl_training
from benchmarks.compare.__main__ import main
from benchmarks.compare.plan import (
    PACKING,
    PADDING_FREE,
    PRECOMPUTED,
    BenchmarkError,
    Comparison,
    Plan,
    Result,
    Setting,
    Terms,
)
from benchmarks.compare.table import check_same_work
from prefloop.rendering.loading import load_renderer
from prefloop.storage.layout import Layout
from prefloop.storage.sources import folder_source
from tests.support.datasets import json_lines
from tests.support.servers import NO_COMPILER
from tests.support.tiny import tiny_model
from tests.support.training import pair_rows

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def without_delay(monkeypatch):
    for name, value in NO_COMPILER.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("benchmarks.compare.command._SECONDS_PER_MATRIX_SIZE", 0)  # one matmul of each size


def test_both_sides_train_the_same_weights_and_stored_results_are_checked(tmp_path, capsys):
    file, results = tmp_path / "pairs.jsonl", tmp_path / "results"
    file.write_text(json_lines(pair_rows(24, per_prompt=3)))
    command = ["reward-model", str(file), "--model", str(tiny_model(tmp_path / "model")), "--rows", "4"]
    command += ["--runs", "2", "--peer-batches", "2", "--results", str(results)]

    main(command)

    table = capsys.readouterr().out
    own_file, peer_file = sorted(results.glob("*/*.json"))
    own, peer = (Result.model_validate_json(path.read_text()) for path in (own_file, peer_file))
    assert "6 pairs" in table  # two whole prompts
    assert f"| {own.name} |" in table
    assert f"| {peer.median_seconds / own.median_seconds:.2f}× |" in table
    assert peer.name.startswith("TRL") and peer.setting.batch == 2
    assert len(own.seconds) == len(peer.seconds) == 2
    assert own.trained_weights == peer.trained_weights > 0

    peer_file.write_text(peer.model_copy(update={"trained_weights": 1}).model_dump_json())
    with pytest.raises(SystemExit, match="cannot be compared"):
        main([*command, "--only", "prefloop"])


def test_the_server_and_transformers_score_the_same_plain_texts(tmp_path, capsys):
    file = tmp_path / "pairs.jsonl"
    rows = [{"prompt": f"Film {n // 2}:", "chosen": f" good {n}", "rejected": f" bad {n}"} for n in range(8)]
    file.write_text(json_lines(rows))

    main(["best-of", str(file), "--model", str(tiny_model(tmp_path / "model")), "--rows", "8", "--runs", "1"])

    assert "| transformers " in capsys.readouterr().out  # which it is only where the scores agree


def test_grpo_takes_the_same_groups_on_both_sides(tmp_path, capsys):
    file = tmp_path / "pairs.jsonl"
    file.write_text(json_lines(pair_rows(8)))
    model = str(tiny_model(tmp_path / "model"))
    peer = ["--peer-batches", "4", "--peer-sampling", "group"]
    main(["grpo", str(file), "--model", model, "--rows", "2", "--runs", "1", *peer])
    table = capsys.readouterr().out
    assert "2 groups" in table and "batch 4, sampling one group at a time |" in table and "× |" in table


def terms_of(work, model, rows):
    fixed = {"revision": None, "machine": "", "device": "cpu", "dtype": "float32", "lora_rank": 0, "epochs": 1}
    return Terms(work=work, model=model, rows=rows, **fixed)


@pytest.fixture
def chats(tmp_path):
    """Three pairs for each prompt, which two replies win. Every other prompt has an earlier turn."""
    rows = []
    for number in range(8):
        earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": f"Hello, {number}."}]
        prompt = [*earlier * (number % 2), {"role": "user", "content": f"Question {number}?"}]
        for chosen, rejected in [("The best.", "Fair."), ("The best.", "No"), ("Fair.", "No")]:
            rows.append({"prompt": prompt, "chosen": chosen, "rejected": rejected})
    file = tmp_path / "chats.jsonl"
    file.write_text(json_lines(rows))
    return file


@pytest.mark.parametrize(("work", "figure"), [("sft", "loss"), ("dpo", "log_prob_rejected")])
def test_a_policy_is_compared_only_where_both_sides_measure_the_same(work, figure, chats, tmp_path, capsys):
    results = tmp_path / "results"
    command = [work, str(chats), "--model", str(tiny_model(tmp_path / "model")), "--rows", "8", "--runs", "1"]
    command += ["--results", str(results), *(["--peer-batches", "1"] if work == "dpo" else [])]

    main(command)

    assert ("8 conversations" if work == "sft" else "9 pairs") in capsys.readouterr().out
    own_file, peer_file, *_ = sorted(results.glob("*/*.json"))
    own, peer = (Result.model_validate_json(path.read_text()) for path in (own_file, peer_file))
    assert own.first_step[figure] == pytest.approx(peer.first_step[figure], rel=1e-5)

    peer.first_step[figure] *= 1.001
    with pytest.raises(BenchmarkError, match=f"The first {figure} of TRL"):
        check_same_work(Comparison(terms_of(work, "model", []), own, [peer]))


@pytest.fixture
def draw(chats, settings, tmp_path):
    renderer = load_renderer(folder_source(tiny_model(tmp_path / "model", chat=True)), settings)
    return lambda work, selection: samples.draw(work, chats, renderer, Layout(tmp_path / work), selection)


@pytest.mark.parametrize(("work", "option"), [("sft", PADDING_FREE), ("sft", PACKING), ("dpo", PRECOMPUTED)])
def test_no_option_of_the_peer_changes_what_it_computes(work, option, draw, tmp_path):
    rows, model = draw(work, samples.Selection(8, seed=0)), str(tmp_path / "model")
    terms = terms_of(work, model, rows)

    (plain,), (other,) = (
        trl_training.measure(Plan(terms=terms, scratch=tmp_path, runs=1, settings=[setting]))
        for setting in (Setting(batch=1), Setting(batch=2, option=option))
    )

    assert other.first_step == pytest.approx(plain.first_step, rel=1e-6)


def test_a_sample_may_be_of_multi_turn_chats_with_one_row_each(draw):
    selection = samples.Selection(4, seed=0, rows_per_prompt=1, multi_turn=True)
    pairs, conversations = draw("reward-model", selection), draw("sft", selection)
    assert len({tuple(row.texts[0][: row.reply_start]) for row in pairs}) == len(pairs) == 4
    assert [len(spans) for row in conversations for spans in row.spans] == [2] * 4
