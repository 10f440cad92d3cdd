"""Published model versions, written by the real saving code without a training run."""

from types import SimpleNamespace

from tests.support.tiny import tiny_model


def tiny_network(settings, folder, kind="reward_model", *, seed=0, max_length=None, flex=None, **model):
    """A trainable network on `folder` (or a published name), as a job with this `model` section would build it."""
    import torch

    from prefloop.checks.models import check_start
    from prefloop.modeling.forward.policy import Policy
    from prefloop.modeling.forward.reward_model import RewardModel
    from prefloop.modeling.loading.path_check import choose_path
    from prefloop.modeling.loading.trainable import build_network
    from prefloop.rendering.loading import load_renderer
    from prefloop.spec.kinds import parse_spec
    from prefloop.spec.model import ModelSpec
    from prefloop.storage.sources import folder_source, resolve_model

    spec = ModelSpec(base=str(folder), **model)
    source = resolve_model(folder, settings) if isinstance(folder, str) else folder_source(folder)
    renderer = load_renderer(source, settings, spec, max_length=max_length)
    data = {"train": "ds_1", "eval_fraction": 0}
    job = parse_spec({"kind": "kto" if kind == "policy" else kind, "model": {"base": spec.base}, "data": data})
    job.model, job.data.max_length = spec, max_length
    check_start(job, source, renderer, settings)
    torch.manual_seed(seed)
    network = build_network(
        Policy if kind == "policy" else RewardModel,
        source,
        spec,
        renderer,
        settings,
        device=torch.device("cpu"),
        warn=print,
    )
    choose_path(network, allow_packing=spec.packing, flex=flex, tiled=spec.attention == "auto")
    return SimpleNamespace(source=source, spec=spec, network=network)


def disturb(network, seed=0):
    """Move every trainable weight, as training would. A new adapter has no effect until then."""
    import torch

    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in network.parameters():
            if weight.requires_grad:
                weight += 0.05 * torch.randn(weight.shape, generator=generator)


def save(start, destination, *, stats=(0.0, 1.0)):
    from prefloop.files import staged_folder
    from prefloop.modeling.loading.saving import save_model
    from prefloop.modeling.scorer import score_probes
    from prefloop.spec.scoring import ScoreStatistics
    from prefloop_worker.training.core.models import describe_model

    manifest = describe_model(start.network, start.source, start.spec, step=1)
    if manifest.kind == "reward_model":
        manifest.score_stats = ScoreStatistics(mean=stats[0], std=stats[1])
        manifest.probes = score_probes(start.network)
    with staged_folder(destination) as folder:
        save_model(start.network, manifest, folder)


def publish(settings, name, start, *, stats=(0.0, 1.0)):
    """Save `start` as the next version of `name`, and return `name@version`. No database knows of it."""
    from prefloop.storage.layout import Layout
    from prefloop.storage.opening import open_storage

    layout = Layout(settings.artifact_dir)
    version = max(open_storage(settings).model_versions(name), default=0) + 1
    save(start, layout.model_version(name, version), stats=stats)
    return f"{name}@{version}"


def register(store, name, base, kind="reward_model", **model):
    """Publish a model as a job would, with its card and its row in the database. Returns the trained network."""
    from prefloop.jobs.queue.checkpoints import record_checkpoint
    from prefloop.jobs.queue.leases import holding
    from prefloop.jobs.registry.publications import publish_checkpoint
    from prefloop.storage.layout import checkpoint_model
    from tests.support import jobs

    start, lease = tiny_network(store.settings, base, kind, **model), jobs.start(store, name=name)
    disturb(start.network, seed=len(name))
    save(start, checkpoint_model(store.layout.attempt(lease.job_id, lease.attempt).checkpoint(1)))
    with holding(store, lease) as (connection, job):
        record_checkpoint(store, connection, job.id, job.attempt, 1, None)
    jobs.succeed(store, lease)
    publish_checkpoint(store, lease.job_id)
    return start.network


def publish_tiny_reward_model(
    settings, name, *, family="llama", lora=False, seed=0, stats=(0.0, 1.0), max_length=None, chat=False
):
    """Models of one family share a base, under the first of `settings.model_dirs`."""
    base = settings.model_dirs[0] / f"base-{family}{'-chat' * chat}"
    if not base.exists():
        tiny_model(base, family, chat=chat)
    start = tiny_network(settings, base, seed=seed, max_length=max_length, lora={"r": 2} if lora else None)
    disturb(start.network, seed)
    return publish(settings, name, start, stats=stats)
