"""Tiny real models, built in the test with random weights."""

import json
from pathlib import Path

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}[{{ message.role }}] {{ message.content }}{{ eos_token }}\n"
    "{% endfor %}{% if add_generation_prompt %}[assistant] {% endif %}"
)

_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
_ENCODER = {key: value for key, value in _DECODER.items() if key != "num_key_value_heads"}
FAMILIES = {
    "llama": _DECODER,
    "qwen2": _DECODER,
    "qwen3": _DECODER | {"head_dim": 8},
    "mistral": _DECODER | {"sliding_window": 8},
    "gemma2": _DECODER | {"head_dim": 8, "sliding_window": 8, "attn_logit_softcapping": 2.0},
    "gemma3_text": _DECODER
    | {"head_dim": 8, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 1024},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "bert": _ENCODER | {"max_position_embeddings": 512},
}
LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 131_072,
    "tie_word_embeddings": False,
}


def config_folder(folder, config):
    """A model of which there is nothing but its config.json."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def tiny_tokenizer(*, encoder=False, chat=False, bos=True, pad_is_eos=False):
    """One token for each byte, after <pad> 0, <s> 1 and </s> 2. It adds <s> unless `bos` is false."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    symbols = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    special = [("<s>", 1), ("</s>", 2)]
    extra = {"model_input_names": ["input_ids", "attention_mask"]}
    if encoder:
        backend.post_processor = processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> $B:1 </s>:1", special)
        extra = {
            "cls_token": "<s>",
            "sep_token": "</s>",
            "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        }
    elif bos:
        backend.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A $B", special)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>" if pad_is_eos else "<pad>",
        chat_template=CHAT_TEMPLATE if chat else None,
        **extra,
    )


def tiny_model(folder: Path, family="llama", *, labels=None, chat=False, bos=True, pad_is_eos=False, seed=0, **config):
    """Save a model and its tokenizer: a language model, or with `labels` (a list of names) a classifier."""
    import torch
    import transformers

    tokenizer = tiny_tokenizer(encoder=family == "bert", chat=chat, bos=bos, pad_is_eos=pad_is_eos)
    values = {"vocab_size": len(tokenizer), "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.1}
    values |= {"pad_token_id": tokenizer.pad_token_id, **FAMILIES.get(family, _DECODER), **config}
    auto = transformers.AutoModel if family == "bert" else transformers.AutoModelForCausalLM
    if labels:
        values |= {"id2label": dict(enumerate(labels)), "label2id": {name: i for i, name in enumerate(labels)}}
        auto = transformers.AutoModelForSequenceClassification
    torch.manual_seed(seed)
    auto.from_config(transformers.AutoConfig.for_model(family, **values)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
