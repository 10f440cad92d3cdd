"""How much is computed at once. It imports no torch, so that an estimate follows the same limits as a job."""

ROWS_IN_MEMORY = 2048
"""A pass without gradients is given this many rows at a time."""
ENOUGH_TOKENS = {"cpu": 768}
"""A CPU is at full speed by this many tokens, so a larger micro-batch would only take more memory."""
LOGITS_PER_CHUNK = {"cpu": 1 << 23, "cuda": 1 << 28}
TILE_QUERIES = 128
"""In training on a CPU, the positions whose attention is computed together."""
KEPT_PAIRS_PER_TOKEN = 512
"""There, attention's weights beyond this many for each token and head are computed again for the backward pass."""
GRADIENTS_PER_BUCKET = 1 << 26

# A token takes far less memory in the cache, or in a pass without gradients, than in a training pass.
_CACHED_PER_BUDGET = 8
_PADDED_PREFILL_PER_BUDGET = 4


def chunk_rows(vocabulary: int, device_type: str) -> int:
    """The positions whose logits exist together."""
    return max(LOGITS_PER_CHUNK.get(device_type, LOGITS_PER_CHUNK["cpu"]) // vocabulary, 1)


def sampled_rows(budget: int, prompt_tokens: int, new_tokens: int, *, logit_rows: int, packed: bool) -> int:
    """The replies that are sampled together."""
    limits = [budget * _CACHED_PER_BUDGET // (prompt_tokens + new_tokens), logit_rows]
    if not packed:
        limits.append(budget * _PADDED_PREFILL_PER_BUDGET // prompt_tokens)
    return max(min(limits), 1)


def padded_length(tokens: int) -> int:
    """What FlexAttention pads a packed row's queries, keys and values to, since it compiles for each length.

    1,024, 2,048, 4,096 or 8,192, and from there four lengths for each doubling.
    """
    power = max(1 << (tokens - 1).bit_length(), 1024)
    return power if power <= 8192 else tokens + -tokens % (power // 8)
