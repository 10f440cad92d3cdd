"""Makes a real policy write a given text, by steering its output layer."""

from contextlib import contextmanager

import torch


@contextmanager
def dictating(policy, text):
    """For one reply at a time, on a CPU. Its last token is repeated, so end the text with a stop token."""
    ids = policy.renderer.tokenizer.encode(text, add_special_tokens=False)

    def steer(module, arguments, logits):
        token = ids.pop(0) if len(ids) > 1 else ids[0]
        if isinstance(token, Exception):
            raise token
        return torch.full_like(logits, -1e4).index_fill_(-1, torch.tensor([token]), 0)

    with policy.model.get_output_embeddings().register_forward_hook(steer):
        yield ids  # a test may add an exception, which the model then raises
