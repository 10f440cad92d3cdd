"""What the API and the reward server share: access, errors, limits, metrics and the server loop."""
