"""Tiny classifiers whose outputs are known, and a hub cache to find them in."""

import shutil

from tests.support.tiny import tiny_model


def classifier_giving(folder, labels, logits):
    """An encoder whose head is solved for, so that each text in `logits` gets exactly its row."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tiny_model(folder, "bert", labels=labels, initializer_range=0.3)
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        features = torch.cat([model.bert(**tokenizer(text, return_tensors="pt")).pooler_output for text in logits])
        head = torch.linalg.pinv(features.double()) @ torch.tensor(list(logits.values())).double()
        model.classifier.weight.copy_(head.T)
        model.classifier.bias.zero_()
    model.save_pretrained(folder)
    return folder


def put_in_hub_cache(cache, folder, repository, commit, *, main=True):
    """Lay a model out as if it had been downloaded."""
    root = cache / f"models--{repository.replace('/', '--')}"
    shutil.copytree(folder, root / "snapshots" / commit)
    if main:
        (root / "refs").mkdir(exist_ok=True)
        (root / "refs" / "main").write_text(commit)


def stock_logits(folder, texts, *, add_special_tokens=True):
    """What plain transformers gives for each text (or tuple of two), one at a time."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    rows = []
    for text in texts:
        parts = [text] if isinstance(text, str) else text
        with torch.no_grad():
            encoded = tokenizer(*parts, add_special_tokens=add_special_tokens, return_tensors="pt")
            rows.append(model(**encoded).logits[0].tolist())
    return rows
