"""Settings of the services that use the database and the broker."""

from pathlib import Path

from pydantic import Field, SecretStr

from prefloop.settings import Settings


class JobSettings(Settings):
    database_url: SecretStr | None = Field(None, description="A PostgreSQL URL. Default: SQLite under the home.")
    broker_url: SecretStr | None = Field(None, description="A Redis URL. Default: SQLite under the home.")
    lease_seconds: float = Field(30, ge=2, description="A worker that is silent for this long loses its job.")
    max_retries: int = Field(
        5, ge=0, description="How often in a row a job restarts after a crash without reaching a new checkpoint."
    )

    @property
    def database_file(self) -> Path:
        return self.artifact_dir.with_name("prefloop.db")

    @property
    def broker_file(self) -> Path:
        return self.artifact_dir.with_name("broker.db")
