"""The client's methods for aliases."""

from prefloop.client.calls import Calls


class AliasCalls(Calls):
    pass
