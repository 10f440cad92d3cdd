"""Tiny models under the names of the hub's, so that the demo and the manual run as they are written."""

from tests.support.tiny import tiny_model


def stand_in_models(folder):
    """A folder for PREFLOOP_MODEL_DIRS, which is searched before the hub."""
    tiny_model(folder / "distilbert/distilgpt2", "gpt2")
    tiny_model(folder / "sentence-transformers/all-MiniLM-L6-v2", "bert")
    judge = folder / "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tiny_model(judge, "bert", labels=["NEGATIVE", "POSITIVE"])
    return folder
