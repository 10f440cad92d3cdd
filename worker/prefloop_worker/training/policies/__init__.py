"""What the jobs on policies share: the reference, sampling on several devices, and evaluation."""
