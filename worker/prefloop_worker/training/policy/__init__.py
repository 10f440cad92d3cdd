"""What every kind that tunes a policy shares: the reference, replies, their scores and evaluation."""
