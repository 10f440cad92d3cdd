"""Fixtures for whatever renders text."""

import uuid

import pytest
from transformers import AutoConfig

from prefloop.rendering.loading import load_renderer
from prefloop.spec.model import ModelSpec
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.layout import Layout
from prefloop.storage.sources import folder_source
from tests.support.datasets import store_rows
from tests.support.tiny import tiny_tokenizer


@pytest.fixture
def model_folder(tmp_path):
    """Makes a model folder without weights: rendering never reads them."""

    def make(family="llama", tokenizer=None, config=None, **options):
        folder = tmp_path / uuid.uuid4().hex
        tokenizer = tokenizer or tiny_tokenizer(encoder=family in ("bert", "roberta", "t5", "bart"), **options)
        ids = {"vocab_size": len(tokenizer), "bos_token_id": 1, "eos_token_id": 2}
        AutoConfig.for_model(family, **ids | (config or {})).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return make


@pytest.fixture
def make_renderer(model_folder, settings):
    def make(family="llama", *, max_length=None, spec=None, **options):
        folder = model_folder(family, **options)
        model = ModelSpec(base=str(folder), **spec or {})
        return load_renderer(folder_source(folder), settings, model, max_length=max_length)

    return make


@pytest.fixture
def make_dataset(settings):
    return lambda rows: StoredDataset(Layout(settings.artifact_dir).dataset(store_rows(settings, rows)))
