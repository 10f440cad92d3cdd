"""The Python client."""

from prefloop.client.client import Client
from prefloop.client.following import JobFailed
from prefloop.client.scoring import RewardClient

__all__ = ["Client", "JobFailed", "RewardClient"]
