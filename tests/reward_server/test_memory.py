import platform

import psutil
import pytest

from prefloop_reward_server.memory import trim_heap


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's heap is trimmed.")
def test_gaps_between_live_blocks_go_back_to_the_system():
    blocks = [b"x" * size for size in [64_000] * 3_200]  # 200 MB, each too small for a mapping of its own
    kept = blocks[15::16]
    del blocks
    before = psutil.Process().memory_info().rss

    trim_heap()

    assert before - psutil.Process().memory_info().rss > 100e6
    assert all(block == b"x" * 64_000 for block in kept)
