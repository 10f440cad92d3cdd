"""The client's methods for rating rounds."""

from prefloop.client.calls import Calls


class RoundCalls(Calls):
    pass
