"""The table of job kinds. The API, the commands, the trainer, the model card and the dashboard all read it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union

from pydantic import Field

from prefloop.errors import SpecError
from prefloop.spec.base import suggest, validate
from prefloop.spec.jobs import JobSpec
from prefloop.spec.kinds.dpo import DpoJob
from prefloop.spec.kinds.evaluate import EvaluateJob
from prefloop.spec.kinds.figures import (
    AUC,
    AUC_CHART,
    JUDGE,
    JUDGE_CHART,
    JUDGE_WIN_RATE,
    JUDGED,
    KL,
    KL_CHART,
    LENGTH_CHART,
    LOSS,
    OVERFITTING,
    REPLY_LENGTH,
    REWARD_CHART,
    REWARD_MODEL_FIGURES,
    ROLLOUT_CHARTS,
    WIN_RATE,
    Chart,
    Curve,
    Figure,
    both,
    one_colour,
)
from prefloop.spec.kinds.grpo import GrpoJob
from prefloop.spec.kinds.kto import KtoJob
from prefloop.spec.kinds.ppo import PpoJob
from prefloop.spec.kinds.reward_model import RewardModelJob
from prefloop.spec.kinds.sft import SftJob
from prefloop.spec.kinds.work import Work
from prefloop.spec.model import ModelKind
from prefloop.spec.rows import ROW_TYPES, DatasetKind


@dataclass(frozen=True)
class Kind:
    spec: type[JobSpec]
    objective: str
    """As `module:name`, which only a trainer imports: an `Objective`, or a function where the kind makes no model."""
    reads: tuple[DatasetKind, ...]
    """The most natural first. Where that is labels, pairs are turned into labels."""
    makes: ModelKind | None
    title: str
    summary: str
    method: str = ""
    """How its models' cards begin."""
    figures: list[Figure] = field(default_factory=list)
    """The most telling first. The first four that a job has are shown."""
    charts: list[Chart] = field(default_factory=list)
    work: Callable[[Any], Work] = lambda spec: Work()
    """From its spec, for the estimate of its memory."""


KINDS = {
    "reward_model": Kind(
        RewardModelJob,
        "prefloop_worker.training.kinds.reward_model.objective:RewardModelObjective",
        reads=("pairs", "labels"),
        makes="reward_model",
        title="Reward model",
        summary="Learn which replies people prefer, from pairs or thumbs.",
        method="A reward model, trained on preference data",
        figures=REWARD_MODEL_FIGURES,
        charts=[
            AUC_CHART,
            Chart(
                "Accuracy",
                "It should climb clear of always picking the longer reply, or the commoner label.",
                [
                    *both("accuracy"),
                    Curve("eval/length_baseline", "Length baseline", "grey", dashed=True),
                    Curve("eval/majority_accuracy", "Commoner label", "grey", dashed=True),
                ],
            ),
            Chart("Loss", f"0.693 is chance. {OVERFITTING}", both("loss")),
        ],
    ),
    "ppo": Kind(
        PpoJob,
        "prefloop_worker.training.kinds.ppo.objective:PpoObjective",
        reads=("prompts", "labels", "pairs"),
        makes="policy",
        title="PPO",
        summary="Tune a language model to please a reward model.",
        method="A language model, tuned with PPO",
        figures=[JUDGE_WIN_RATE, WIN_RATE, Figure("reward", "Reward"), JUDGE, KL, REPLY_LENGTH],
        charts=[REWARD_CHART, *ROLLOUT_CHARTS],
        work=lambda spec: Work(spec.ppo.minibatch_size, entropy=spec.ppo.entropy_coef > 0, critic=spec.ppo.critic),
    ),
    "kto": Kind(
        KtoJob,
        "prefloop_worker.training.kinds.kto.objective:KtoObjective",
        reads=("labels", "pairs"),
        makes="policy",
        title="KTO",
        summary="Tune a language model on thumbs up and down.",
        method="A language model, tuned with KTO",
        figures=[*JUDGED, AUC, Figure("reward_margin", "Reward margin"), KL, LOSS],
        charts=[
            Chart(
                "Rewards by class",
                "The two should part, with desirable completions above.",
                one_colour("reward_desirable", "Desirable", 0) + one_colour("reward_undesirable", "Undesirable", 3),
            ),
            Chart("Loss", OVERFITTING, both("loss")),
            AUC_CHART,
            JUDGE_CHART,
            KL_CHART,
        ],
        work=lambda spec: Work(scored_texts=2),  # each completion, and a mismatched one
    ),
    "sft": Kind(
        SftJob,
        "prefloop_worker.training.kinds.sft:SftObjective",
        reads=("prompts", "pairs", "labels"),
        makes="policy",
        title="SFT",
        summary="Teach a language model to write the replies of good conversations.",
        method="A language model, tuned on good replies with SFT",
        figures=[
            *JUDGED,
            LOSS,
            Figure("token_accuracy", "Token accuracy"),
            Figure("eos_rate", "Finished replies", "that ended by themselves"),
            REPLY_LENGTH,
        ],
        charts=[
            Chart("Loss", f"Nats for each token that counts. {OVERFITTING}", both("loss")),
            Chart("Token accuracy", "How often the likeliest token is the right one.", both("token_accuracy")),
            Chart("Finished replies", "Sampled replies that end by themselves, within the limit.", both("eos_rate")),
            JUDGE_CHART,
        ],
        work=lambda spec: Work(reference=False),
    ),
    "dpo": Kind(
        DpoJob,
        "prefloop_worker.training.kinds.dpo.objective:DpoObjective",
        reads=("pairs",),
        makes="policy",
        title="DPO",
        summary="Tune a language model on pairs, with no reward model.",
        method="A language model, tuned with DPO",
        figures=[
            *JUDGED,
            Figure("accuracy", "Accuracy"),
            Figure("reward_margin", "Reward margin"),
            KL,
            Figure("length_drift", "Length drift", "tokens a reply, against the starting model", None),
        ],
        charts=[
            Chart("Accuracy", "How often the chosen reply has gained more than the rejected one.", both("accuracy")),
            Chart("Loss", OVERFITTING, both("loss")),
            Chart("Reward margin", "It should rise on held-out pairs too.", both("reward_margin")),
            Chart(
                "Log-probabilities",
                "Nats a reply. If the chosen replies fall far too, raise `dpo.sft_weight`.",
                one_colour("log_prob_chosen", "Chosen", 0) + one_colour("log_prob_rejected", "Rejected", 3),
            ),
            JUDGE_CHART,
            KL_CHART,
            LENGTH_CHART,
        ],
    ),
    "grpo": Kind(
        GrpoJob,
        "prefloop_worker.training.kinds.grpo.objective:GrpoObjective",
        reads=("prompts", "labels", "pairs"),
        makes="policy",
        title="GRPO",
        summary="Tune a language model on a check of your own, with no critic.",
        method="A language model, tuned with GRPO",
        figures=[
            Figure("pass_at_1", "pass@1", "replies that pass"),
            Figure("pass_at_k", "pass@k", "prompts with a reply that passes"),
            JUDGE_WIN_RATE,
            Figure("reward", "Reward"),
            WIN_RATE,
            KL,
            REPLY_LENGTH,
        ],
        charts=[
            REWARD_CHART,
            Chart(
                "Pass rate",
                "On held-out prompts. If pass@k falls while pass@1 rises, the policy is narrowing.",
                [Curve("eval/pass_at_1", "pass@1", 0), Curve("eval/pass_at_k", "pass@k", 2)],
            ),
            Chart(
                "Flat groups",
                "Prompts whose replies all scored alike, and so taught nothing: too easy, or too hard.",
                both("flat_group_share"),
            ),
            *ROLLOUT_CHARTS,
            Chart("Unfinished replies", "Those that reached the limit on tokens.", both("unfinished_share")),
            Chart(
                "Clipping",
                "Tokens whose gradient was taken away. With one update a rollout there are none.",
                [Curve("train/clip_fraction", "All", 1), Curve("train/high_clip_fraction", "At the upper bound", 2)],
            ),
        ],
        work=lambda spec: Work(
            spec.groups_per_update,
            # Switching an adapter off costs no memory, so evaluation then measures the KL in any case.
            reference=bool(spec.grpo.kl_coef or spec.model.lora),
            replies_per_prompt=spec.grpo.group_size,
            evaluated_replies=spec.grpo.evaluated_replies,
        ),
    ),
    "evaluate": Kind(
        EvaluateJob,
        "prefloop_worker.training.kinds.evaluate:evaluate",
        reads=("pairs", "labels"),
        makes=None,
        title="Evaluation",
        summary="Test a reward model on pairs or thumbs or, with a judge, a policy.",
        figures=[
            Figure("accuracy_gain", "Accuracy gain", "over the baseline"),
            Figure("win_rate", "Win rate", "against the baseline"),
            Figure("controlled_win_rate", "Win rate at equal length"),
            *REWARD_MODEL_FIGURES,
            *JUDGED,
            KL,
            REPLY_LENGTH,
        ],
    ),
}

if TYPE_CHECKING:
    JobKind = str
    AnyJobSpec = JobSpec
else:
    JobKind = Literal[*KINDS]
    AnyJobSpec = Annotated[Union[*(kind.spec for kind in KINDS.values())], Field(discriminator="kind")]


def headline(kind: str, metrics: Mapping[str, float]) -> Figure | None:
    """The figure by which results of this kind are ranked. None where nothing was evaluated."""
    figures = KINDS[kind].figures if kind in KINDS else []
    return next((figure for figure in figures if figure.better and figure.name in metrics), None)


def dataset_kinds(spec: JobSpec) -> tuple[DatasetKind, ...]:
    """The kinds of dataset that the job can read. Every one has prompts."""
    return tuple(ROW_TYPES) if spec.prompt_sampling() else KINDS[spec.kind].reads


def unpairs(spec: JobSpec, dataset: DatasetKind) -> bool:
    return dataset == "pairs" and dataset_kinds(spec)[0] == "labels"


def require_mapping(document: Any) -> None:
    if not isinstance(document, Mapping):
        raise SpecError("A spec is a mapping with `kind`, `model` and `data`.")


def parse_spec(document: Any) -> JobSpec:
    """Check a spec as the user wrote it, and fill in its defaults."""
    require_mapping(document)
    kind = document.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        problem = "This field is required." if kind is None else f"{kind!a:.80} is not a job kind."
        raise SpecError(f"kind: {problem} {suggest(str(kind), KINDS)}", param="kind")
    return validate(KINDS[kind].spec, document, SpecError)
