"""The client's methods for aliases."""

from prefloop.client.calls import Calls
from prefloop.client.transport import path
from prefloop.errors import InvalidInput
from prefloop.spec.aliases import Alias
from prefloop.spec.records import Model


class AliasCalls(Calls):
    def set_alias(self, model: str, alias: str, *, reason: str | None = None) -> Alias:
        """Point an alias at `name@version`, or at the version that `name@other_alias` means now."""
        if "@" not in model:  # the newest version may be a trial that has only just ended
            raise InvalidInput(f"model: Name the version, as {model[:100]}@VERSION.", param="model")
        target = self._api.call("GET", path("models", model), Model).versions[0]
        body = {"version": target.version, "reason": reason}
        return self._api.call("PUT", path("models", target.name, "aliases", alias), Alias, body=body)

    def get_alias(self, name: str, alias: str) -> Alias:
        """Its version, and each move with its cause."""
        return self._api.call("GET", path("models", name, "aliases", alias), Alias)

    def rollback(self, name: str, alias: str, *, reason: str | None = None) -> Alias:
        """Back to the version before. Each call goes one further back."""
        route = path("models", name, "aliases", alias, "rollback")
        return self._api.call("POST", route, Alias, body={"reason": reason}, repeatable=False)

    def remove_alias(self, name: str, alias: str) -> None:
        self._api.send("DELETE", path("models", name, "aliases", alias), repeatable=False)
