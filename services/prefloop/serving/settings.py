"""The settings of an HTTP server."""

from pydantic import Field, SecretStr

from prefloop.keys import Keys
from prefloop.settings import Settings


class ServerSettings(Settings):
    read_key: SecretStr | None = Field(None, description="A key that can read and score, and change nothing.")
    score_key: SecretStr | None = Field(None, description="A key that can only score and chat, for outside evaluators.")
    rate_key: SecretStr | None = Field(None, description="A key that can only post feedback and use the rating page.")
    max_body_bytes: int = Field(32 * 2**20, ge=1024, description="The largest request body, uploads aside.")
    drain_seconds: int = Field(25, ge=0, description="How long a stopping server lets requests finish.")

    def _adopt(self, keys: Keys) -> None:
        super()._adopt(keys)
        self.read_key = self.read_key or SecretStr(keys.read)
        self.score_key = self.score_key or SecretStr(keys.score)
        self.rate_key = self.rate_key or SecretStr(keys.rate)
