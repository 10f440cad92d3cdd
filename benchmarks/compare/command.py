"""One comparison for each file: draw the sample, run the contenders in turn, and print their table."""

import logging
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

import torch

from benchmarks.compare import machine, models, samples, table
from benchmarks.compare.contender import run_contender
from benchmarks.compare.flops import Shape, needed_flops
from benchmarks.compare.peers import measure_peer
from benchmarks.compare.plan import MAX_LENGTH, BenchmarkError, Comparison, Plan, Setting, Terms
from benchmarks.compare.store import ResultStore
from prefloop.modeling.forward.matmul import onednn_matmul, uses_onednn
from prefloop.modeling.loading.weights import quiet_libraries
from prefloop.modeling.precision import choose_dtype, default_device, dtype_name
from prefloop.rendering.loading import load_renderer
from prefloop.settings import Settings
from prefloop.spec.model import ModelSpec
from prefloop.storage.layout import Layout
from prefloop.storage.sources import folder_source, resolve_model

logger = logging.getLogger(__name__)

_SERVED = ("best-of", "clients")
_SECONDS_PER_MATRIX_SIZE = 0.7
# Plain text needs a text for each turn. `format: chatml` would train its tokens' embeddings too, unlike the peer.
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def compare(file: Path, arguments: Namespace) -> str:
    quiet_libraries()
    with tempfile.TemporaryDirectory(prefix="prefloop-benchmark-") as folder:
        plan = _plan(file, arguments, Path(folder).resolve())
        terms = plan.terms
        shape = Shape.of(terms)
        peak = _peak_flops(terms)
        store = ResultStore(arguments.results or plan.scratch / "results", terms)
        comparison = _measure(plan, shape, store, arguments)
    # Measured twice, since a disturbance would lower the peak and so raise every share.
    peak = max(peak, _peak_flops(terms))
    table.check_same_work(comparison)
    flops = needed_flops(terms, shape, comparison.prefloop.reply_tokens if comparison.prefloop else None)
    return table.markdown(comparison, file.name, flops, peak)


def _with_onednn(terms: Terms) -> bool:
    return terms.device == "cpu" and uses_onednn(Settings().cpu_products)


def _peak_flops(terms: Terms) -> float:
    """With the faster of the libraries that either side multiplies with."""
    matmuls = [torch.mm, onednn_matmul] if _with_onednn(terms) else [torch.mm]
    return max(machine.peak_flops(terms.device, terms.dtype, _SECONDS_PER_MATRIX_SIZE, each) for each in matmuls)


def _plan(file: Path, arguments: Namespace, scratch: Path) -> Plan:
    settings = Settings(home=scratch / "home")
    folder, device = Path(arguments.model).resolve(), default_device()
    source = folder_source(folder) if folder.is_dir() else resolve_model(arguments.model, settings)
    name = str(folder) if folder.is_dir() else source.name
    renderer = load_renderer(source, settings, ModelSpec(base=name), max_length=MAX_LENGTH)
    if renderer.is_encoder:
        raise BenchmarkError(f"{name} is an encoder. Give --model a causal language model.")
    template = CHATML if arguments.work == "sft" and renderer.text_format.template is None else None
    if template:
        renderer = load_renderer(source, settings, ModelSpec(base=name, template=template), max_length=MAX_LENGTH)
    terms = Terms(
        work=arguments.work,
        model=name,
        revision=source.ref.revision,
        template=template,
        machine=machine.describe(),
        device=device.type,
        dtype=dtype_name(choose_dtype("auto", device)),
        lora_rank=arguments.lora_rank,
        epochs=arguments.epochs,
        rows=[],
    )
    options = {"runs": arguments.runs, "token_budget": arguments.token_budget, "profile": arguments.profile}
    plan = Plan(terms=terms, scratch=scratch, **options)
    if arguments.work in ("ppo", *_SERVED):
        models.save_reward_model(plan)
    if arguments.work in _SERVED:
        renderer = load_renderer(folder_source(plan.reward_model), settings, max_length=MAX_LENGTH)
    selection = samples.Selection(arguments.rows, arguments.seed, arguments.rows_per_prompt, arguments.multi_turn)
    plan.terms.rows = samples.draw(arguments.work, file, renderer, Layout(settings.artifact_dir), selection)
    return plan


def _measure(plan: Plan, shape: Shape, store: ResultStore, arguments: Namespace) -> Comparison:
    work, comparison = plan.terms.work, Comparison(plan.terms)
    if arguments.only == "peer":
        comparison.prefloop = store.prefloop()
    else:
        logger.info("Measuring Prefloop")
        module = "prefloop_serving" if work in _SERVED else "prefloop_training"
        (comparison.prefloop,) = run_contender(module, plan)
        comparison.prefloop.setting = Setting(option="oneDNN's matmul" if _with_onednn(plan.terms) else None)
        store.save_prefloop(comparison.prefloop)
    if arguments.only != "prefloop":
        python = arguments.peer_python or sys.executable
        for result in measure_peer(
            plan, shape, python, arguments.peer_batches, arguments.peer_sampling, comparison.notes
        ):
            store.save_peer(result)
    comparison.peers = store.peers()
    if not comparison.peers:
        comparison.notes.append("No peer's result is stored for this sample, model and machine.")
    return comparison
