"""The comparison with TRL runs, and refuses to compare unlike work. Nothing here depends on how long anything takes."""

import pytest

from benchmarks.compare.__main__ import main
from benchmarks.compare.plan import Result
from tests.support.datasets import json_lines
from tests.support.tiny import tiny_model
from tests.support.training import pair_rows

pytestmark = pytest.mark.slow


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
