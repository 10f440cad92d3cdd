"""Random models, a tokenizer and datasets, made without a download."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from prefloop.data.intake import ingest_file
from prefloop.files import staged_folder
from prefloop.settings import Settings
from prefloop.spec.intake import IntakeOptions
from prefloop.storage.layout import Layout
from prefloop_worker.doctor.lab import Lab

# Heads of 64, in groups, as CUDA's kernels take them. The weights are large enough for attention to matter.
_SMALL = {
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 512,
    "max_position_embeddings": 2048,
    "initializer_range": 0.07,
}
_FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {},
    "mistral": {"sliding_window": 200},
    "gemma2": {
        "sliding_window": 200,
        "query_pre_attn_scalar": 48,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 5.0,
    },
}


def byte_tokenizer(size: int) -> Any:
    """It reads a token for each byte. The rest of its `size` tokens can only be written, and are numbers."""
    symbols = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    symbols += [f"Ġ{number}" for number in range(size - len(symbols))]
    backend = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )


def random_model(model_type: str, **shape: Any) -> Any:
    """A language model for `byte_tokenizer`, on torch's default device."""
    config = transformers.AutoConfig.for_model(model_type, pad_token_id=0, bos_token_id=1, eos_token_id=2, **shape)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def save_with_tokenizer(model: Any, folder: Path) -> None:
    model.save_pretrained(folder)
    byte_tokenizer(model.config.vocab_size).save_pretrained(folder)


def small_model(lab: Lab, family: str = "llama") -> str:
    """The model's folder. The first check that asks for it makes it."""
    if not (folder := lab.folder / family).exists():
        with staged_folder(folder) as staging:
            save_with_tokenizer(random_model(family, **_SMALL, **_FAMILIES[family]), staging)
    return str(folder)


def stored_rows(settings: Settings, name: str, rows: list[dict[str, Any]]) -> str:
    """The id of a dataset of `rows`, which is stored as an upload is unless it has been."""
    dataset_id = f"ds_{name}"
    if not (folder := Layout(settings.artifact_dir).dataset(dataset_id)).exists():
        file = settings.home / f"{name}.jsonl"
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        ingest_file(file, folder, IntakeOptions())
    return dataset_id
