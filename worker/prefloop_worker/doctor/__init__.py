"""`prefloop doctor`: trying Prefloop on this machine's devices, with small random models."""
