"""KTO: tuning a policy on completions labelled desirable or undesirable."""
