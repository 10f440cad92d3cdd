"""The operator's settings, read from `PREFLOOP_*` variables and `.env`."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from prefloop.errors import Forbidden, InvalidInput
from prefloop.keys import Keys, read_keys


def _split_commas(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


CommaSeparated = BeforeValidator(_split_commas)

_URL_AND_KEY = re.compile(r"(https?://[^\s=]+?)/*\s*=\s*([!-~]+)")
_BUCKET_URL = re.compile(r"s3://[A-Za-z0-9][\w.-]{1,254}(/\w[\w.-]*)*/?", re.ASCII)


class Settings(BaseSettings):
    """What every service needs. Each service adds its own settings in a subclass."""

    model_config = SettingsConfigDict(env_prefix="PREFLOOP_", env_file=".env", env_ignore_empty=True, extra="ignore")

    home: Path = Field(Path("~/.prefloop"), description="Holds the artifacts, and the embedded database and broker.")
    storage_url: str = Field(
        "home", description="Where datasets, checkpoints, models and logs are kept: `home`, or `s3://bucket/prefix`."
    )
    storage_cache: Path | None = Field(
        None, description="Holds `bucket-cache`, the copies from a bucket. Default: the home."
    )
    storage_cache_size: ByteSize = Field(
        ByteSize(50 * 10**9), description="The size beyond which copies that are not in use leave that cache."
    )
    storage_wait_seconds: float = Field(900, ge=0, description="How long a trainer waits for a bucket that is down.")
    reward_url: str = Field("http://127.0.0.1:8001", description="Where the reward server is reached.")
    api_key: SecretStr | None = Field(None, description="The admin key. Default: the one in the keys file, if any.")
    keys_file: Path | None = Field(None, description="What `prefloop keys` writes. Default: keys.json in the home.")
    model_dirs: Annotated[list[Path], NoDecode, CommaSeparated] = Field(
        [], description="Folders under which a spec may name a local model or data set, separated by commas."
    )
    model_cache: Path | None = Field(None, description="Where hub downloads are kept. Default: Hugging Face's cache.")
    allow_remote_code: bool = Field(False, description="Let a spec set `model.trust_remote_code`.")
    allow_reward_code: bool = Field(False, description="Let a spec bring a reward as Python code. This is no sandbox.")
    allowed_reward_urls: Annotated[list[str], NoDecode, CommaSeparated] = Field(
        [], description="Base URLs of outside reward servers that a spec may name, separated by commas."
    )
    outside_reward_keys: SecretStr | None = Field(
        None, description="Keys for those servers, as `URL=KEY`, separated by commas. Only workers need them."
    )
    cpu_products: Literal["auto", "onednn", "torch"] = Field(
        "auto", description="What multiplies float32 matrices on a CPU. `auto` is oneDNN on AMD's with AVX-512."
    )

    waits_for_storage: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_storage_url(self) -> Self:
        if self.has_bucket and not _BUCKET_URL.fullmatch(self.storage_url):
            raise InvalidInput(  # which does not quote it, since it may hold a login
                "PREFLOOP_STORAGE_URL must be like s3://bucket or s3://bucket/prefix, in letters, digits, `.`, `_` and "
                "`-`. A server's address goes in AWS_ENDPOINT_URL, and a folder in PREFLOOP_HOME."
            )
        return self

    @model_validator(mode="after")
    def _read_keys_file(self) -> Self:
        if keys := read_keys(self.keys_path):
            self._adopt(keys)
        return self

    @model_validator(mode="after")
    def _check_outside_keys(self) -> Self:
        self.keys_by_url()
        return self

    def _adopt(self, keys: Keys) -> None:
        self.api_key = self.api_key or SecretStr(keys.admin)

    @property
    def keys_path(self) -> Path:
        return (self.keys_file or self.home / "keys.json").expanduser()

    @property
    def home_dir(self) -> Path:
        return self.home.expanduser().absolute()

    @property
    def has_bucket(self) -> bool:
        return self.storage_url != "home"

    @property
    def artifact_dir(self) -> Path:
        """With a bucket, its cache. That is never `artifacts`, whose files may be the only ones."""
        if self.has_bucket:
            return (self.storage_cache or self.home).expanduser().absolute() / "bucket-cache"
        return self.home_dir / "artifacts"

    @property
    def api_key_text(self) -> str | None:
        return self.api_key.get_secret_value() if self.api_key else None

    def require_reward_code(self) -> None:
        if not self.allow_reward_code:
            raise Forbidden(
                "This reward would run its own code on the workers. The operator allows that by starting the API and "
                "the workers with PREFLOOP_ALLOW_REWARD_CODE=1, after reading docs/operations/security.md."
            )

    def allows_reward_url(self, url: str) -> bool:
        return url.rstrip("/") in {allowed.rstrip("/") for allowed in self.allowed_reward_urls}

    def keys_by_url(self) -> dict[str, str]:
        """Outside servers' keys. The URLs have no closing slash."""
        keys = {}
        text = self.outside_reward_keys.get_secret_value() if self.outside_reward_keys else ""
        for number, entry in enumerate(filter(str.strip, text.split(",")), 1):
            if (match := _URL_AND_KEY.fullmatch(entry.strip())) is None:
                # Not a ValueError, with which pydantic would show the keys.
                raise InvalidInput(
                    f"PREFLOOP_OUTSIDE_REWARD_KEYS: Entry {number} is not a URL and its key. "
                    "Write each like https://api.example.com/v1=KEY, with commas between them."
                )
            keys[match[1]] = match[2]
        return keys


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
