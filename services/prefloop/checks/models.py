"""Whether a job's models can do what its spec asks of them. Each check needs more than the one before it."""

import re

from prefloop.checks.fields import under
from prefloop.errors import ModelError
from prefloop.rendering.limits import job_max_length, prompt_limit
from prefloop.rendering.pretrained import stated_window
from prefloop.rendering.renderer import Renderer
from prefloop.settings import Settings
from prefloop.spec.base import suggest
from prefloop.spec.jobs import JobSpec, PolicyJob, TrainingJob
from prefloop.spec.kinds.evaluate import EvaluateJob
from prefloop.spec.train import GenerationSpec
from prefloop.storage.heads import require_label, require_policy, require_quantizable, require_reward_model
from prefloop.storage.manifest import TextFormat
from prefloop.storage.model_source import CONFIG_FILE, ModelSource
from prefloop.storage.portable.lora import require_joinable, require_mergeable
from prefloop.storage.sources import model_stack, weights_source

_LAYER = re.compile(r"\.(\d+)\.")
_OTHER_CRITIC = "Name a reward model that was trained from the policy's base, or remove this to use a value head."


def check_start(spec: JobSpec, source: ModelSource, renderer: Renderer, settings: Settings) -> None:
    """Everything about `model.base`."""
    check_role(spec, source, settings)
    check_files(spec, source, settings)
    check_renderer(spec, source, renderer, settings)


def check_role(spec: JobSpec, source: ModelSource, settings: Settings) -> None:
    """Of a model that is yet to be published, this needs only the manifest."""
    if writes_replies(spec):
        with under("model.base"):
            require_policy(source, settings)
    elif isinstance(spec, EvaluateJob):
        if source.manifest is not None and source.manifest.kind == "policy":
            raise ModelError(f"judge: {source.name} is a policy. Add a `judge` to score its replies.", param="judge")
        with under("model.base"):
            head = require_reward_model(source, settings)
        with under("label"):
            require_label(source, settings, head, label_for(spec, source))
    if spec.model.quantization and isinstance(spec, TrainingJob):
        with under("model.quantization"):
            require_quantizable(source, settings)


def check_baseline(spec: EvaluateJob, source: ModelSource, settings: Settings) -> None:
    """Like `check_role`, this needs only the manifest of a model that is yet to be published."""
    if spec.judge:
        with under("baseline"):
            require_policy(source, settings)
        return
    if source.manifest is not None and source.manifest.kind == "policy":
        raise ModelError(
            f"baseline: {source.name} is a policy, and `model.base` is a reward model. Name a reward model.",
            param="baseline",
        )
    with under("baseline"):
        head = require_reward_model(source, settings)
    if source.manifest is None:
        with under("label"):
            require_label(source, settings, head, spec.label)


def label_for(spec: EvaluateJob, source: ModelSource) -> str | None:
    """A model that was trained here has one output, so in a comparison the label is the other's."""
    return None if spec.baseline and source.manifest else spec.label


def require_room_for_replies(generation: GenerationSpec, rival: ModelSource, settings: Settings) -> None:
    """Of a policy that the job's own is to be compared with."""
    window = stated_window(weights_source(rival, settings).json(CONFIG_FILE))
    if window is not None and window <= generation.max_new_tokens:
        raise ModelError(
            f"generation.max_new_tokens: {rival.name} reads at most {window:,} tokens, so it cannot write "
            f"{generation.max_new_tokens:,} for the comparison. Lower this.",
            param="generation.max_new_tokens",
        )


def check_files(spec: JobSpec, source: ModelSource, settings: Settings) -> None:
    """From the configs and the names of the weights, its own and those of the models beneath it."""
    with under("model.base"):
        stack = model_stack(source, settings)
        check_lengths(spec, source, stated_window(stack[-1].json(CONFIG_FILE)))
        for level in stack if isinstance(spec, TrainingJob) else stack[1:]:
            if level.is_adapter:
                require_mergeable(level)
        if spec.model.lora:
            require_joinable(source, settings, trains_tokens=False)
        for level in stack[1:] if spec.model.quantization else ():  # even an evaluation merges these
            with under("model.quantization"):
                require_quantizable(level, settings)
        check_weights(source, settings)
        check_vllm_devices(spec, stack[-1])
        if spec.model.train_last_layers:
            # A vision tower may have more layers than the text model, which the trainer counts once it is built.
            numbers = [int(found[1]) for found in map(_LAYER.search, stack[-1].weight_shapes()) if found]
            require_layers(spec.model.train_last_layers, max(numbers, default=-1) + 1)


def check_weights(source: ModelSource, settings: Settings) -> None:
    """From their headers. None is downloaded, so of a hub model's shards only the index is read."""
    stack = model_stack(source, settings)
    for level in stack:
        if level.ref.origin != "published":
            level.require_weights()
    if stack[-1].ref.origin == "folder":
        stack[-1].weight_files()


def check_vllm_devices(spec: JobSpec, root: ModelSource) -> None:
    """vLLM deals a layer's attention heads to its devices."""
    config, devices = root.json(CONFIG_FILE), spec.vllm_devices()
    config = config.get("text_config") or config
    heads = config.get("num_attention_heads") or config.get("n_head")
    if devices and isinstance(heads, int) and heads % devices:
        even = ", ".join(str(count) for count in range(1, 9) if not heads % count)
        raise ModelError(
            f"generation.devices: vLLM cannot share the {heads} attention heads of {root.name} between {devices} "
            f"devices. Use one of: {even}.",
            param="generation.devices",
        )


def check_renderer(spec: JobSpec, source: ModelSource, renderer: Renderer, settings: Settings) -> None:
    """What only transformers and the tokenizer can tell."""
    if writes_replies(spec):
        with under("model.base"):
            require_decoder(source, renderer)
    check_lengths(spec, source, renderer.window)
    if spec.model.lora and renderer.trained_token_ids:
        require_joinable(source, settings, trains_tokens=True)
    if renderer.new_token_ids and not isinstance(spec, TrainingJob):
        field = "model.tokenizer" if spec.model.tokenizer else "model.format"
        raise ModelError(
            f"{field}: This needs {len(renderer.new_token_ids):,} tokens that {source.name} was never trained on, so "
            "the result would mean nothing. Remove it, or train a model with it.",
            param=field,
        )


def check_lengths(spec: JobSpec, source: ModelSource, window: int | None) -> None:
    max_length = job_max_length(source, spec.data.max_length, window)
    if generation := sampling(spec):
        prompt_limit(generation, max_length, window)


def targets_warning(spec: JobSpec, source: ModelSource, settings: Settings) -> str | None:
    """Not a refusal, since transformers renames the weights of a few families as it loads them."""
    if spec.model.lora is None or spec.model.lora.targets == "all-linear":
        return None
    shapes = weights_source(source, settings).weight_shapes()
    layers = {name.split(".")[-2] for name, shape in shapes.items() if _LAYER.search(name) and len(shape) != 1}
    for target in spec.model.lora.targets:
        if not any(f".{target.rpartition('.')[2]}." in f".{name}" for name in shapes):
            return (
                f"model.lora.targets: The job will probably fail, since the weights of {source.name} name no layer "
                f"{target!a}. {suggest(target, sorted(layers))}"
            )
    return None


def sampling(spec: JobSpec) -> GenerationSpec | None:
    """How the job samples replies, in training or in evaluation."""
    return spec.generation if isinstance(spec, PolicyJob) and spec.data.evaluates else spec.prompt_sampling()


def writes_replies(spec: JobSpec) -> bool:
    return isinstance(spec, PolicyJob) or spec.prompt_sampling() is not None


def require_decoder(source: ModelSource, renderer: Renderer) -> None:
    if renderer.is_encoder:
        raise ModelError(
            f"{source.name} is an encoder, which cannot write replies. Choose a causal language model.",
            param="model.base",
        )


def require_layers(wanted: int, layers: int) -> None:
    if wanted > layers:
        raise ModelError(
            f"model.train_last_layers: The model has only {layers} layers. Choose at most that many.",
            param="model.train_last_layers",
        )


def require_causal_critic(name: str, text_format: TextFormat) -> None:
    if text_format.mode == "pair":
        raise ModelError(f"{name} is an encoder, which cannot give a value to an unfinished reply. {_OTHER_CRITIC}")


def check_critic(name: str, critic: Renderer, policy: Renderer) -> None:
    require_causal_critic(name, critic.text_format)
    own = {index: token for token, index in policy.tokenizer.get_vocab().items()}
    added = {*policy.tokenizer.added_tokens_decoder, *critic.tokenizer.added_tokens_decoder}
    if any(own.get(index) != token for token, index in critic.tokenizer.get_vocab().items() if index not in added):
        raise ModelError(f"A critic reads the policy's own tokens, and {name} has another vocabulary. {_OTHER_CRITIC}")
    if critic.window is not None and critic.window < policy.max_length:
        raise ModelError(f"{name} reads at most {critic.window:,} tokens. Set `data.max_length` to that or less.")
