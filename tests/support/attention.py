"""FlexAttention where torch has no kernel for it."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.nn.attention import flex_attention as library


@contextmanager
def unfused_flex():
    """torch traces FlexAttention and its backward pass as for a GPU, and runs them as plain operators."""
    with (
        patch.object(library, "_validate_device", lambda *_: None),
        torch.compiler.set_stance(force_backend="aot_eager"),
    ):
        yield


def listed_blocks(counts, indices):
    """[blocks, blocks]: true where a row's list names the block."""
    counts, indices = counts[0, 0], indices[0, 0].long()
    named = torch.arange(indices.shape[1], device=indices.device) < counts[:, None]
    return torch.zeros_like(named).scatter(1, indices, named)


def seen_by_kernel(mask, side="kv"):
    """[queries, keys] as a compiled kernel goes about it: full blocks whole, and the mask's rule in the other listed.

    The forward pass reads the `kv` lists, and the gradients of keys and values read the `q` lists.
    """

    def tokens(name):
        blocks = listed_blocks(getattr(mask, f"{name}_num_blocks"), getattr(mask, f"{name}_indices"))
        blocks = blocks if side == "kv" else blocks.T
        return blocks.repeat_interleave(mask.BLOCK_SIZE[0], 0).repeat_interleave(mask.BLOCK_SIZE[1], 1)

    places = torch.arange(mask.seq_lengths[0], device=mask.kv_indices.device)
    return tokens(f"full_{side}") | (tokens(side) & mask.mask_mod(0, 0, places[:, None], places))


def kernel_by_block_lists(query, key, value, *, score_mod, block_mask, scale, enable_gqa):
    """In plain operators, which a pretend GPU can watch."""
    seen = seen_by_kernel(block_mask)
    if score_mod is None:
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, seen, scale=scale, enable_gqa=True)
    key, value = (each.repeat_interleave(query.shape[1] // each.shape[1], 1).float() for each in (key, value))
    scores = score_mod(query.float() @ key.mT * (scale or query.shape[-1] ** -0.5), None, None, None, None)
    return (scores.masked_fill(~seen, -torch.inf).softmax(-1) @ value).to(query.dtype)
