"""One package for each entry of `prefloop.spec.kinds`."""
