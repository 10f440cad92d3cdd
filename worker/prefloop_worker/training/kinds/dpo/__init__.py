"""DPO: tuning a policy on pairs, with no reward model."""
