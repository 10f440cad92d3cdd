"""Rating rounds: two policies answer the same prompts, and people vote blind on the pairs."""
