"""One package or module for each entry of `prefloop.spec.kinds`."""
