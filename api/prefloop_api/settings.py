"""The API's settings."""

from pydantic import Field

from prefloop.data.limits import DEFAULT_LIMITS
from prefloop.jobs.settings import JobSettings
from prefloop.serving.settings import ServerSettings


class ApiSettings(ServerSettings, JobSettings):
    max_upload_bytes: int = Field(DEFAULT_LIMITS.upload_bytes, ge=1, description="The largest file that is taken.")
