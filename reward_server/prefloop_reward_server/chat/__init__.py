"""Chat with published policies, on the devices that scoring leaves idle."""
