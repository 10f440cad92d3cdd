"""Whether a thinking model has the room to reach its answer."""

from prefloop.rendering.renderer import Renderer
from prefloop.spec.jobs import JobSpec

FEWEST_THINKING_TOKENS = 512
THINKING_REMEDY = (
    "Raise `generation.max_new_tokens` and `data.max_length`, or turn thinking off with `model.template_options`, "
    "such as {enable_thinking: false}."
)


def thinking_warning(spec: JobSpec, renderer: Renderer) -> str | None:
    """For a job whose replies are scored."""
    generation = getattr(spec, "generation", None)
    if generation is None or generation.max_new_tokens >= FEWEST_THINKING_TOKENS or not any(spec.reward_specs()):
        return None
    if not renderer.thinks:
        return None
    return (
        f"generation.max_new_tokens: This model's template has it reason before it answers, which seldom ends within "
        f"{generation.max_new_tokens:,} tokens. A reward would then read an empty answer. {THINKING_REMEDY}"
    )
