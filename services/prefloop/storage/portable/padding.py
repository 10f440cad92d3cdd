"""Giving a causal reward model a pad token that ends no text.

Stock transformers reads a classifier at its last token that is not padding. Prefloop's are trained at the very last,
so with a pad that is also the EOS the two would read different tokens.
"""

import copy
import tempfile
from pathlib import Path
from typing import Any

from prefloop.storage.content import Content
from prefloop.storage.model_source import ADAPTER_FILE, CONFIG_FILE, EMBEDDINGS_FILE, INDEX_FILE
from prefloop.storage.portable.files import ModelFiles
from prefloop.storage.portable.lora import is_embedding

PAD_TOKEN = "<|prefloop_pad|>"
_SPARE_WORDS = ("pad", "unk", "endoftext", "reserved", "unused")  # others may stand for an image, or the like


def give_own_pad_token(files: ModelFiles, tokenizer: Any) -> None:
    """`tokenizer` is the folder's, and is left as it is. A folder that needs nothing is not changed."""
    if _may_end_a_text(tokenizer.pad_token, tokenizer) or tokenizer.padding_side != "right":
        tokenizer = _with_own_pad_token(tokenizer)
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.save_pretrained(folder)
            for path in Path(folder).iterdir():
                files.put(path.name, Content.of(path.read_bytes()))
    rows = tokenizer.pad_token_id + 1
    if EMBEDDINGS_FILE in files.contents:  # an adapter, which has no say in its base's config
        rows, tensors = max(files.json(EMBEDDINGS_FILE)["rows"], rows), files.tensors[ADAPTER_FILE]
        files.put_json(EMBEDDINGS_FILE, {"rows": rows})
        if grown := {name: each.with_rows(rows) for name, each in tensors.items() if is_embedding(name)}:
            files.put_tensors(ADAPTER_FILE, tensors | grown)
        return
    config = files.json(CONFIG_FILE)
    text_config = config.get("text_config") or config
    if text_config.get("pad_token_id") == tokenizer.pad_token_id:
        return
    if rows > text_config["vocab_size"]:
        _grow_embeddings(files, text_config["vocab_size"], rows)
        text_config["vocab_size"] = rows
    config["pad_token_id"] = text_config["pad_token_id"] = tokenizer.pad_token_id
    files.put_json(CONFIG_FILE, config)


def _may_end_a_text(token: str | None, tokenizer: Any) -> bool:
    return token in (None, tokenizer.eos_token) or token in (tokenizer.chat_template or "")


def _with_own_pad_token(original: Any) -> Any:
    """Most vocabularies have a special token to spare, and then no weight changes."""
    tokenizer = copy.deepcopy(original)
    tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "right"
    if _may_end_a_text(tokenizer.pad_token, tokenizer):
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        spare = [token for token in special if token != tokenizer.bos_token and not _may_end_a_text(token, tokenizer)]
        fitting = [token for word in _SPARE_WORDS for token in spare if word in token.lower()]
        tokenizer.add_special_tokens({"pad_token": next(iter(fitting), PAD_TOKEN)})
    return tokenizer


def _grow_embeddings(files: ModelFiles, old_rows: int, rows: int) -> None:
    for file, tensors in list(files.tensors.items()):
        embeddings = [name for name, each in tensors.items() if len(each.shape) == 2 and each.shape[0] == old_rows]
        if embeddings:
            files.put_tensors(file, tensors | {name: tensors[name].with_rows(rows) for name in embeddings})
    if INDEX_FILE in files.contents:
        index = files.json(INDEX_FILE)
        shards = [files.tensors[name] for name in set(index["weight_map"].values())]
        index["metadata"]["total_size"] = sum(each.content.size for shard in shards for each in shard.values())
        files.put_json(INDEX_FILE, index)
