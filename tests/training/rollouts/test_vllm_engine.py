"""PPO through a process that stands in for vLLM."""

import json
from pathlib import Path

import pytest

from prefloop.errors import TrainingError, Unavailable
from prefloop_worker.training.policy.replies import Stream
from tests.support.ppo import learning_spec, ppo_spec, same_tensors, stops_often
from tests.support.published import disturb, publish, tiny_network
from tests.support.ranks import run_on_ranks
from tests.support.tiny import tiny_model
from tests.support.training import attempt
from tests.support.vllm import StandIn, with_vllm

slow = pytest.mark.slow


@pytest.fixture
def vllm(tmp_path):
    stand_in = StandIn(tmp_path / "stand-in")
    yield stand_in
    assert not stand_in.running()


def largest_gap(job):
    return max(job.curve("train/log_prob_gap").values())


@pytest.mark.parametrize("lora", [{"r": 8}, pytest.param(None, marks=slow)])
def test_the_reward_rises_with_each_version_under_a_name_of_its_own(settings, vllm, lora):
    job = vllm.attempt(settings, learning_spec(settings, lora))
    kept, report = [], job.report
    job.report = lambda each: (kept.append(len(list(job.folder.vllm.glob("step-*")))), report(each))
    job.run()

    assert job.result["start_reward"] < 0.55 and job.result["reward"] > 0.8
    assert largest_gap(job) < 1e-4 and job.curve("train/entropy")[12] > 0
    assert max(kept) == 1 and not job.folder.vllm.exists()
    if lora:
        loaded = [each["body"] for each in vllm.asked("/v1/load_lora_adapter")]
        assert len({each["lora_name"] for each in loaded}) == len({each["lora_path"] for each in loaded}) == 12
        assert len(vllm.asked("/v1/unload_lora_adapter")) == 11
    else:
        assert len({each["body"]["kwargs"]["weights_path"] for each in vllm.asked("/collective_rpc")}) == 11


def test_replies_follow_the_spec_alone_and_keep_their_ids(settings, vllm, tmp_path, monkeypatch, capfd):
    secrets = ("HF_TOKEN", "PREFLOOP_API_KEY", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "VLLM_API_KEY")
    for name in secrets:
        monkeypatch.setenv(name, "a-secret")
    monkeypatch.setenv("VLLM_CACHE_ROOT", "/cache")
    base = Path(stops_often(tmp_path / "model"))
    shipped = json.loads((base / "generation_config.json").read_text()) | {"do_sample": True, "top_k": 1}
    (base / "generation_config.json").write_text(json.dumps(shipped))
    generation = {"temperature": 0.6, "stop": list("abcdefgh")}
    ppo = vllm.attempt(settings, ppo_spec(settings, model={"base": str(base)}, generation=generation)).objective()
    try:
        first, again, other = (
            ppo.collector.collect(ppo.prompts.take(0, 70), (seed, Stream.ROLLOUT, 1)) for seed in (0, 0, 1)
        )
    finally:
        ppo.close()

    assert first.sampled.texts == again.sampled.texts != other.sampled.texts
    assert len(set(first.sampled.texts)) > 60  # of 12 prompts
    assert first.metrics()["log_prob_gap"] < 1e-4
    renderer, endings = ppo.network.renderer, set()
    for sample, reply in zip(first.sampled.samples, first.sampled.replies, strict=True):
        ending = "string" if sample.stop else "token" if sample.reply_ids[-1] in renderer.stop_ids else "limit"
        endings.add(ending)
        assert sample.finished == (ending != "limit") and not set(reply.text) & set(generation["stop"])
        assert not renderer.stop_ids & set(sample.reply_ids[:-1])
        assert ending != "string" or sample.stop in renderer.decode(sample.reply_ids[-1:])
    assert endings == {"string", "token", "limit"}
    (start,) = vllm.asked("start")
    assert "a-secret" not in start["environment"].values()
    expected = {"VLLM_NO_USAGE_STATS": "1", "CUDA_VISIBLE_DEVICES": "", "VLLM_CACHE_ROOT": "/cache"}
    assert expected.items() <= start["environment"].items() and "VLLM_SERVER_DEV_MODE" not in start["environment"]
    assert "[vllm] Application startup complete." in capfd.readouterr().err


@pytest.mark.parametrize(("lora", "ignored"), [({"r": 4}, 3), pytest.param(None, 2, marks=slow)])
def test_a_stale_update_fails_the_job_though_it_is_below_the_rounding(settings, vllm, lora, ignored):
    vllm.plant(ignored_update=ignored)
    train = {"max_steps": 4, "learning_rate": 2e-5}
    job = vllm.attempt(settings, ppo_spec(settings, model={"dtype": "bfloat16", "lora": lora}, train=train))
    with pytest.raises(TrainingError, match="weights of step 2, and still computes as with the weights of step 1"):
        job.run()
    assert list(job.curve("train/loss")) == [1, 2] and len(vllm.replies()) == 16
    assert abs(job.curve("train/kl")[2]) / job.curve("train/reply_length")[2] < largest_gap(job)


@slow
def test_a_run_through_faults_and_a_resume_equals_an_unbroken_one(settings, vllm, tmp_path):
    base = tiny_model(tmp_path / "tied", tie_word_embeddings=True)
    spec = ppo_spec(settings, model={"base": str(base), "lora": None}, train={"max_steps": 3})
    patient = StandIn(tmp_path / "patient", sampling=["slow"])
    whole = patient.attempt(settings, spec, stall_seconds=4).run()
    vllm.plant(sampling=["kill_core", "hang"])
    first = vllm.attempt(settings, spec, stop_after=2, stall_seconds=4).run()
    assert not vllm.running()
    second = first.resumed()

    assert not whole.events("vllm_restarted") and largest_gap(whole) < 1e-4
    broke, hung = first.events("vllm_restarted")
    assert "500" in broke.message and "no progress" in hung.message
    assert same_tensors(second.state(3), whole.state(3))


@slow
def test_a_start_from_an_adapter_and_a_family_without_adapters_in_vllm(settings, vllm, tmp_path):
    start = tiny_network(settings, tiny_model(tmp_path / "model"), "policy", lora={"r": 2})
    disturb(start.network)
    spec = ppo_spec(settings, model={"base": publish(settings, "tuned", start)})
    for fault, weights in [(None, "adapter"), ("no_lora", "full"), ("refuse_adapters", "full")]:
        vllm.plant(start=fault)
        job = vllm.attempt(settings, spec).run()
        assert job.events("vllm_started")[-1].data["weights"] == weights and largest_gap(job) < 1e-4
        assert not job.events("vllm_restarted")


@slow
def test_two_ranks_share_one_server(settings, vllm):
    cases = [("ddp", {}), ("fsdp", {}), ("fsdp", {"format": "chatml"})]
    specs = [ppo_spec(settings, model=model, resources={"devices": 2, "strategy": how}) for how, model in cases]
    ddp, fsdp, merged = jobs = run_on_ranks([vllm.attempt(settings, spec) for spec in specs])
    assert len(vllm.asked("start")) == 3 and len(vllm.replies()) == 3 * 16
    assert all(job.of("finished") and largest_gap(job) < 1e-4 for job in jobs)
    assert fsdp.curve("train/loss") == pytest.approx(ddp.curve("train/loss"), abs=1e-3)
    assert merged.events("vllm_started")[0].data["weights"] == "full"


def test_a_server_that_refuses_to_start_fails_the_job_with_its_own_words(settings, vllm):
    vllm.plant(start="exit")
    with pytest.raises(TrainingError, match=r"status 1 \(ValueError: No room for the cache\) as it started"):
        vllm.attempt(settings, ppo_spec(settings)).run()
    assert len(vllm.asked("start")) == 1


def test_restarts_are_bounded(settings, vllm):
    vllm.plant(start="hang")
    job = vllm.attempt(settings, ppo_spec(settings), start_seconds=0.2)
    with pytest.raises(Unavailable, match=r"PREFLOOP_VLLM_START_SECONDS.*after 3 restarts"):
        job.run()
    assert len(job.events("vllm_starting")) == 4


def test_a_cancel_interrupts_a_start(settings, vllm):
    vllm.plant(start="hang")
    job = vllm.attempt(settings, ppo_spec(settings))
    job.stop_requested = lambda: bool(vllm.asked("start"))
    assert job.run().of("stopped")


def test_a_trainer_that_was_given_no_vllm_says_so(settings):
    with pytest.raises(TrainingError, match="PREFLOOP_VLLM_COMMAND"):
        attempt(settings, with_vllm(ppo_spec(settings))).run()


@slow
@pytest.mark.parametrize("stored", ["quantised", "with images"])
def test_vllm_starts_from_a_copy_where_the_files_are_not_what_the_trainer_adapts(settings, vllm, tmp_path, stored):
    import transformers

    base = tiny_model(tmp_path / "model", hidden_size=64)
    if stored == "quantised":
        options = transformers.BitsAndBytesConfig(load_in_4bit=True)
        model = transformers.AutoModelForCausalLM.from_pretrained(base, quantization_config=options)
    else:
        sizes = {"hidden_size": 32, "intermediate_size": 32}
        text = {"vocab_size": 259, "num_hidden_layers": 1, "layer_types": ["full_attention"], "eos_token_id": 2}
        config = transformers.Qwen3_5Config(text_config=sizes | text, vision_config=sizes | {"depth": 1})
        model = transformers.Qwen3_5ForConditionalGeneration(config)
    model.save_pretrained(base)
    assert largest_gap(vllm.attempt(settings, ppo_spec(settings, model={"base": str(base)})).run()) < 1e-3
    words = vllm.asked("start")[0]["argv"]
    assert words[words.index("serve") + 1].endswith("/vllm/base")
