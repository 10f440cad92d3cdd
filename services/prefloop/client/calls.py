"""What each group of the client's methods builds on."""

import string
import uuid
from typing import Any, TypeVar
from urllib.parse import quote

from prefloop.client.transport import Transport
from prefloop.spec.records import Dataset, Job, Page

Item = TypeVar("Item")


class Calls:
    _api: Transport

    def _list(self, route: str, item: type[Item], limit: int | None = None, **filters: str | None) -> list[Item]:
        items: list[Any] = []
        while limit is None or len(items) < limit:
            last = items[-1] if items else {"id": None}
            after = last["id"] if isinstance(last, dict) else last.id
            params = filters | {"after": after, "limit": min(limit - len(items), 1000) if limit else 1000}
            page = self._api.call("GET", route, Page[item], params=params)  # type: ignore[valid-type]
            items += page.data
            if not page.has_more:
                break
        return items


def record_id(record: str | Job | Dataset) -> str:
    return record if isinstance(record, str) else record.id


def once(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": quote(key or uuid.uuid4().hex, safe=string.punctuation + " ").strip()}
