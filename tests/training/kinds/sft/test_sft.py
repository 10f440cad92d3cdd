import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from prefloop.errors import DataError
from prefloop.storage.manifest import read_manifest
from tests.support.conversations import TOOLS, agent_log, assistant, policy_spec, template_model, tool_call, user
from tests.support.datasets import chat, labelled, pair
from tests.support.peer import OBSERVABLE, assert_same_gradients, peer_arguments, peer_policy
from tests.support.ppo import LETTERS, same_tensors
from tests.support.training import attempt, train


def logs(count=8, system=None):
    """Of one to three exchanges, and of unlike lengths."""
    texts = [[f"Question {n}", "Yes" + "!" * n, "Sure?", f"Quite {n}", "Why?", "So."] for n in range(count)]
    return [{"messages": chat(*own[: 2 + 2 * (n % 3)], system=system)} for n, own in enumerate(texts)]


@pytest.fixture
def chat_base(tmp_path):
    return template_model(tmp_path / "chat", "smollm2")


def trained_texts(objective):
    decode = objective.start.renderer.decode
    texts = (objective.train.rows[index][0] for index in objective.train.indices)
    return [[decode(part.ids[a:b]) for part in text.parts for a, b in part.spans] for text in texts]


@pytest.mark.parametrize(
    ("lora", "shape"), [(None, "assistant"), ({"r": 2}, "assistant"), ({"r": 2}, "last"), (None, "strings")]
)
def test_loss_gradient_and_accuracy_equal_trls(settings, tmp_path, base, chat_base, lora, shape):
    import datasets
    import trl

    rows = theirs = logs()
    if shape == "last":
        theirs = [{"prompt": row["messages"][:-1], "completion": row["messages"][-1:]} for row in rows]
    elif shape == "strings":
        rows = theirs = [{"prompt": f"Film {n} is", "completion": " good" * (1 + n)} for n in range(8)]
    base = base if shape == "strings" else chat_base
    options = {"train": OBSERVABLE | {"learning_rate": 0.02}, "sft": {"train_on": "last"} if shape == "last" else {}}
    ours = train(settings, policy_spec(settings, "sft", base, rows, model={"lora": lora}, **options))

    peer = trl.SFTTrainer(
        peer_policy(base, ours.model(2), lora),
        args=trl.SFTConfig(**peer_arguments(tmp_path / "trl"), assistant_only_loss=shape == "assistant"),
        train_dataset=datasets.Dataset.from_list(theirs),
        processing_class=AutoTokenizer.from_pretrained(base),
    )
    loss = peer.compute_loss(peer.model.train(), peer.data_collator(list(peer.train_dataset)))
    loss.backward()

    assert ours.curve("train/loss")[3] == pytest.approx(loss.item(), abs=1e-5)
    accuracy = peer._metrics["train"]["mean_token_accuracy"][-1]
    assert ours.curve("train/token_accuracy")[3] == pytest.approx(accuracy) and accuracy > 0
    assert_same_gradients(ours, 3, peer.model)


@pytest.mark.parametrize("packing", [True, False])
def test_turns_whose_reasoning_is_later_dropped_train_as_they_would_alone(settings, tmp_path, packing):
    base, log = template_model(tmp_path / "qwen", "qwen3"), agent_log()
    sections = {"train": OBSERVABLE | {"max_steps": 1}, "model": {"packing": packing}, "data": {"max_length": 2000}}
    ours = train(settings, policy_spec(settings, "sft", base, [{"messages": log, "tools": TOOLS}], **sections))

    model, tokenizer = AutoModelForCausalLM.from_pretrained(base), AutoTokenizer.from_pretrained(base)
    losses = []
    for at in (1, 3, 5):
        asked = tokenizer.apply_chat_template(log[:at], tools=TOOLS, add_generation_prompt=True, return_dict=False)
        ids = tokenizer.apply_chat_template(log[: at + 1], tools=TOOLS, return_dict=False, return_tensors="pt")
        logits = model(ids).logits[0, len(asked) - 1 : -1]
        losses.append(torch.nn.functional.cross_entropy(logits, ids[0, len(asked) :], reduction="none"))
    torch.cat(losses).mean().backward()
    assert ours.curve("train/loss")[1] == pytest.approx(torch.cat(losses).mean().item(), abs=1e-5)
    assert_same_gradients(ours, 1, model)


def test_a_conversation_runs_once_and_so_does_a_shared_system_prompt(settings, chat_base):
    rows = logs(4, system="Answer kindly. " * 20)
    objective = attempt(settings, policy_spec(settings, "sft", chat_base, rows)).objective()
    tokenizer, before = objective.start.renderer.tokenizer, objective.network.tokens_computed
    objective.step(1)

    texts = [tuple(tokenizer.apply_chat_template(row["messages"], return_dict=False)) for row in rows]
    prefixes = {text[:end] for text in texts for end in range(1, len(text) + 1)}
    assert objective.network.tokens_computed - before == len(prefixes) < sum(map(len, texts)) / 2


@pytest.mark.parametrize(
    ("rows", "learnt", "counts"),
    [
        ([{"instruction": "Add", "input": "1 and 2", "output": "3"}], [["3"]], {}),
        ([pair(), pair(rejected="C"), pair(chosen="B", rejected="C")], [["A"], ["B"]], {"repeated": 1}),
        ([pair(chat("Q1", "A1", "Q2"))], [["A1", "A"]], {}),
        ([labelled(), labelled(completion="B", label=False)], [["A"]], {"undesirable": 1}),
        ([{"messages": chat("Q1", "A1", "Thanks")}, {"messages": chat("Q2")}], [["A1"]], {"no_reply": 1}),
        ([{"messages": [assistant("Hello!"), user("Q"), assistant("A")]}], [["A"]], {}),
        ([{"messages": [user("Q"), tool_call()]}, {"messages": chat("Q", "A")}], [["A"]], {"unwritable": 1}),
    ],
    ids=["alpaca", "ranked", "pair-with-history", "labels", "unanswered", "greeting", "unwritten-call"],
)
def test_it_learns_the_good_replies_of_any_data_and_counts_the_rest(settings, chat_base, rows, learnt, counts):
    job = attempt(settings, policy_spec(settings, "sft", chat_base, rows))
    assert trained_texts(job.objective()) == [[f"{turn}<|im_end|>\n" for turn in turns] for turns in learnt]
    report = job.events("data_prepared")[0].data
    assert report | counts == report
    assert (report["rows"], report["dropped"]) == (len(rows), sum(counts.values()))


@pytest.mark.parametrize(("template", "kept"), [("qwen3", 2), ("gptoss", 1), ("llama3_1", 1)])
def test_parallel_calls_are_dropped_and_counted_where_the_template_takes_one(settings, tmp_path, template, kept):
    twice = tool_call() | {"tool_calls": tool_call()["tool_calls"] * 2}
    rows = [{"messages": [user("Q"), call], "tools": TOOLS} for call in (tool_call(), twice)]
    job = attempt(settings, policy_spec(settings, "sft", template_model(tmp_path / template, template), rows))
    assert len(job.objective().train) == kept
    assert job.events("data_prepared")[0].data["unwritable"] == 2 - kept


def test_data_without_a_reply_fails_the_job_with_the_cause(settings, chat_base):
    with pytest.raises(DataError, match=r"No rows are left.*2 left out for having no reply.*SFT needs"):
        train(settings, policy_spec(settings, "sft", chat_base, [{"prompt": "Q1"}, {"prompt": "Q2"}]))


def test_a_prompt_beyond_the_limit_loses_its_start_and_not_its_reply(settings, chat_base):
    rows = [{"messages": chat("Well? " * 50, "Yes")}]
    objective = attempt(settings, policy_spec(settings, "sft", chat_base, rows, data={"max_length": 32})).objective()
    assert trained_texts(objective) == [["Yes<|im_end|>\n"]]


@pytest.mark.parametrize("lora", [None, {"r": 4}])
def test_a_base_model_learns_to_end_its_turn_in_a_new_format(settings, base, lora):
    rows = [{"prompt": f"Question {n}", "completion": "ok"} for n in range(40)]
    sections = {"model": {"format": "chatml", "lora": lora}, "data": {"eval_fraction": 0.3}}
    schedule = {"max_steps": 60, "eval_every": 60, "learning_rate": 0.02}
    generation = {"temperature": 0.3, "max_new_tokens": 6}
    job = train(settings, policy_spec(settings, "sft", base, rows, train=schedule, generation=generation, **sections))

    assert job.result["start_eos_rate"] < 0.2 and job.result["eos_rate"] > 0.8
    assert job.result["token_accuracy"] > job.result["start_token_accuracy"]
    assert not job.of("finished")[0].warnings
    tokenizer = AutoTokenizer.from_pretrained(job.model())
    assert tokenizer.convert_tokens_to_ids("<|im_end|>") in read_manifest(job.model()).stop_ids


@pytest.mark.parametrize(
    ("turns", "limit", "is_warned"),
    [
        (["far too long a reply to fit", "And?", "ok"], 6, True),
        (["ok", "And?", "far too long a reply to fit"], 6, False),
        (["a reply that is cut to fit " * 10], 60, False),
    ],
)
def test_a_model_that_has_not_learnt_to_stop_is_pointed_out(settings, base, turns, limit, is_warned):
    rows = [{"messages": chat(f"Q{n}", *turns)} for n in range(40)]
    data, generation = {"eval_fraction": 0.3, "max_length": 80}, {"max_new_tokens": limit, "temperature": 0.01}
    schedule = {"max_steps": 50, "eval_every": 1, "early_stopping": 1, "learning_rate": 1e-30}
    sections = {"model": {"format": "chatml"}, "data": data, "generation": generation, "train": schedule}
    job = train(settings, policy_spec(settings, "sft", base, rows, **sections))

    assert job.result["steps"] < 50 and job.result["eos_rate"] == 0
    assert ("replies_do_not_end" in [warning.code for warning in job.of("finished")[0].warnings]) == is_warned


def test_a_narrow_models_new_tokens_take_larger_steps_than_its_adapter(settings, base):
    model, schedule = {"format": "chatml", "lora": {"r": 2}}, {"learning_rate": 1e-3, "weight_decay": 0}
    objective = attempt(settings, policy_spec(settings, "sft", base, logs(), model=model, train=schedule)).objective()
    before = {name: weight.detach().clone() for name, weight in objective.optimizer.weights.items()}
    objective.optimizer.schedule(1, 1)
    objective.step(1)

    def largest_step(part):
        weights = objective.optimizer.weights.items()
        return max((weight - before[name]).abs().max().item() for name, weight in weights if part in name)

    assert (largest_step("lora_B"), largest_step("trainable_tokens")) == pytest.approx((1e-3, 8e-3), rel=0.01)


def test_full_tuning_holds_no_reference_and_resumes_exactly_with_its_judge(settings, chat_base):
    sections = {"data": {"eval_fraction": 0.3}, "judge": LETTERS | {"normalize": True}}
    schedule = {"max_steps": 4, "eval_every": 2, "batch_size": 4, "learning_rate": 0.01}
    spec = policy_spec(settings, "sft", chat_base, logs(24), train=schedule, **sections)
    whole, resumed = train(settings, spec), train(settings, spec, stop_after=3).resumed()

    assert not hasattr(attempt(settings, spec).objective(), "reference")
    assert same_tensors(resumed.state(4), whole.state(4)) and resumed.figures == whole.figures
    table = resumed.table("replies-eval-step-4")
    assert table == whole.table("replies-eval-step-4") and any(row["before"] != row["after"] for row in table)
    assert "judge_win_rate" in whole.result and "kl" not in whole.result


def test_template_options_are_kept_by_the_model_and_by_what_is_trained_from_it(settings, tmp_path):
    base, options = template_model(tmp_path / "qwen", "qwen3"), {"enable_thinking": False}
    first = train(settings, policy_spec(settings, "sft", base, logs(2), model={"template_options": options}))
    second = attempt(settings, policy_spec(settings, "sft", first.publish("quiet"), logs(1)))
    assert trained_texts(second.objective()) == [["Yes<|im_end|>\n"]]
    assert read_manifest(first.model()).text_format.options == options
