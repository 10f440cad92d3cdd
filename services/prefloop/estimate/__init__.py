"""How much memory a job needs, by arithmetic on its model's config. No weights are read, and torch is not imported."""
