"""Models as transformers and peft build them, for the peers and for the reward model that both sides share."""

from typing import Any

import peft
import torch
import transformers

from benchmarks.compare.plan import Plan, Terms


def load_tokenizer(terms: Terms) -> Any:
    return transformers.AutoTokenizer.from_pretrained(terms.model, revision=terms.revision)


def load_policy(terms: Terms) -> Any:
    return _load(transformers.AutoModelForCausalLM, terms, dtype=training_dtype(terms))


def load_with_new_head(terms: Terms, dtype: str) -> Any:
    torch.manual_seed(0)
    return _load(transformers.AutoModelForSequenceClassification, terms, dtype=dtype, num_labels=1)


def _load(auto: Any, terms: Terms, **options: Any) -> Any:
    """As in Prefloop, no kernel is fetched from the hub."""
    return auto.from_pretrained(terms.model, revision=terms.revision, use_kernels=False, **options)


def save_reward_model(plan: Plan) -> None:
    """The base with a random head: speed does not depend on what a reward model has learnt."""
    model = load_with_new_head(plan.terms, "auto")
    model.config.pad_token_id = None  # transformers then reads the last token, as Prefloop does, even if that is EOS
    model.save_pretrained(plan.reward_model)
    load_tokenizer(plan.terms).save_pretrained(plan.reward_model)


def load_reward_model(plan: Plan, dtype: str) -> Any:
    auto = transformers.AutoModelForSequenceClassification
    return auto.from_pretrained(plan.reward_model, dtype=dtype, use_kernels=False).to(plan.terms.device).eval()


def training_dtype(terms: Terms) -> str:
    """As in Prefloop, only frozen weights are kept in half precision."""
    return terms.dtype if terms.lora_rank else "float32"


def lora_config(terms: Terms, task: str) -> Any:
    if not terms.lora_rank:
        return None
    return peft.LoraConfig(r=terms.lora_rank, lora_alpha=16, target_modules="all-linear", task_type=task)


def prepare_trained_weights(model: Any) -> int:
    """Put them in float32, as Prefloop's are, and count them."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    for weight in trained:
        weight.data = weight.data.float()
    return sum(weight.numel() for weight in trained)
