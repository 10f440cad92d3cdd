import numpy as np
import pytest

from prefloop.errors import DataError
from prefloop.spec.rows import prompt_key
from prefloop_worker.training.core.tokenized import tokenize_dataset

SOME_LONG = [{"prompt": f"p{i}" * (30 if i in (2, 5, 8) else 1), "chosen": "yes", "rejected": "no"} for i in range(10)]


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.mark.parametrize("options", [{"chat": True}, {"family": "bert"}])
def test_stored_rows_equal_what_the_renderer_gives(make_renderer, make_dataset, cache, options):
    rows = [{"prompt": f"p{i // 2}" * (i % 9), "chosen": "c" * (1 + i % 50), "rejected": "r"} for i in range(600)]
    rows[1]["margin"] = 0.5
    renderer, calls = make_renderer(max_length=48, **options), []
    stored = tokenize_dataset(make_dataset(rows), renderer, cache, long_rows="truncate", pulse=lambda: calls.append(1))
    expected = [tuple(renderer.encode(row["prompt"], [row["chosen"], row["rejected"]])) for row in rows]
    assert list(stored) == expected
    assert stored[np.int64(-1)] == expected[-1]
    assert stored.lengths.tolist() == [len(chosen.ids) for chosen, _ in expected]
    np.testing.assert_equal(stored.margins[:3], [np.nan, 0.5, np.nan])
    assert len(calls) == 3


def test_long_rows_are_dropped_cut_or_named(make_renderer, make_dataset, cache):
    dataset, renderer = make_dataset(SOME_LONG), make_renderer(max_length=32)
    dropped = tokenize_dataset(dataset, renderer, cache, long_rows="drop")
    assert dropped.row_index.tolist() == [0, 1, 3, 4, 6, 7, 9]
    assert dropped.report.sentence() == (
        "Kept 7 of 10 rows at a limit of 32 tokens; 3 dropped as too long. Median length 7, longest 65."
    )
    cut = tokenize_dataset(dataset, renderer, cache, long_rows="truncate").report
    assert (cut.kept, cut.cut, cut.prompts_cut, cut.replies_cut, cut.long_lines) == (10, 3, 3, 0, [3, 6, 9])
    with pytest.raises(DataError, match="line 3 has 65 tokens, and the limit is 32"):
        tokenize_dataset(dataset, renderer, cache, long_rows="error")


def test_the_limit_counts_tokens_not_characters(make_renderer, make_dataset, cache):
    rows = [{"prompt": prompt, "completion": "c", "label": True} for prompt in ("<s>" * 10, "😀" * 5)]
    stored = tokenize_dataset(make_dataset(rows), make_renderer(max_length=16), cache, long_rows="drop")
    assert stored.row_index.tolist() == [0]


def test_a_pair_that_the_cut_makes_identical_is_dropped_and_counted(make_renderer, make_dataset, cache):
    rows = [SOME_LONG[0], {"prompt": "p", "chosen": "x" * 40 + "a", "rejected": "x" * 40 + "b"}]
    report = tokenize_dataset(make_dataset(rows), make_renderer(max_length=32), cache, long_rows="truncate").report
    assert (report.kept, report.dropped, report.identical, report.cut) == (1, 1, 1, 0)


def test_no_rows_left_is_an_error_and_leaves_nothing(make_renderer, make_dataset, cache):
    with pytest.raises(DataError, match="No rows are left"):
        tokenize_dataset(make_dataset([SOME_LONG[2]]), make_renderer(max_length=32), cache, long_rows="drop")
    assert list(cache.iterdir()) == []


def test_a_row_that_the_template_refuses_is_named(make_renderer, make_dataset, cache):
    template = "{% if messages[0].content == 'p4' %}{{ raise_exception('Not this') }}{% endif %}{{ messages }}"
    with pytest.raises(DataError, match="line 5: The chat template failed: Not this"):
        tokenize_dataset(make_dataset(SOME_LONG), make_renderer(spec={"template": template}), cache, long_rows="drop")


def test_labels_and_groups_follow_the_rows(make_renderer, make_dataset, cache):
    rows = [{"prompt": p, "completion": f"c{i}", "label": i == 1} for i, p in enumerate(["a", "", "a", "", "b"])]
    dataset, renderer = make_dataset(rows), make_renderer(chat=True)
    stored = tokenize_dataset(dataset, renderer, cache, long_rows="error")
    assert stored.labels.tolist() == [False, True, False, False, False]
    assert stored.groups.tolist() == [prompt_key("a"), -2, prompt_key("a"), -4, prompt_key("b")]
    prompts = tokenize_dataset(dataset, renderer, cache, long_rows="error", prompt_limit=99, system="S")
    assert prompts.groups.tolist() == [prompt_key("a"), -2, -4, prompt_key("b")]
    assert prompts[3] == (renderer.encode_prompt("b", limit=99, system="S"),)


def test_the_cache_is_reused_until_rows_format_or_limits_change(make_renderer, make_dataset, cache):
    def key(rows=SOME_LONG, renderer=None, **options):
        renderer = make_renderer(**renderer or {})
        return tokenize_dataset(make_dataset(rows), renderer, cache, **{"long_rows": "drop"} | options).key

    first = key()
    assert key(pulse=lambda: pytest.fail("tokenised again")) == first
    changed = [
        key(SOME_LONG[1:]),
        key(renderer={"chat": True}),
        key(renderer={"max_length": 32}),
        key(long_rows="truncate"),
        key(prompt_limit=9),
        key(prompt_limit=9, system="S"),
    ]
    assert len({first, *changed}) == 7


def test_a_rank_that_loses_the_race_uses_the_winners_folder(make_renderer, make_dataset, cache):
    arguments, winners = (make_dataset(SOME_LONG), make_renderer(), cache), []
    loser = tokenize_dataset(
        *arguments, long_rows="drop", pulse=lambda: winners.append(tokenize_dataset(*arguments, long_rows="drop"))
    )
    assert list(loser) == list(winners[0])
    assert list(cache.iterdir()) == [loser.folder]
