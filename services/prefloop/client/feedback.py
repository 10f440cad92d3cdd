"""The client's methods for feedback."""

from prefloop.client.calls import Calls


class FeedbackCalls(Calls):
    pass
