"""The HTTP routes: Prefloop's own, and those that other tools already speak."""
