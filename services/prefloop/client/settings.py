"""Where a client finds the servers, and its key."""

from urllib.parse import urlsplit

from pydantic import Field

from prefloop.serving.addresses import is_loopback
from prefloop.serving.keys import Keys
from prefloop.settings import Settings


class ClientSettings(Settings):
    url: str = Field("http://127.0.0.1:8000", description="Where the API is reached.")
    reward_model: str | None = Field(None, description="The model that the verl function scores with.")
    _local_key: str | None = None

    def _adopt(self, keys: Keys) -> None:
        self._local_key = keys.admin

    def key_for(self, url: str) -> str | None:
        """PREFLOOP_API_KEY, or else this machine's generated key, which is never sent to another machine."""
        if self.api_key:
            return self.api_key.get_secret_value()
        try:
            return self._local_key if is_loopback(urlsplit(url).hostname) else None
        except ValueError:
            return None
