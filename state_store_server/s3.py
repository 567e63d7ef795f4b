"""Staging in an S3 bucket. Clients upload with presigned PUTs, and need no keys of their own."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from state_store.errors import BackendError, ConfigurationError
from state_store.jobs.staging import CHUNK_BYTES, check_size, copy
from state_store_server.limits import UPLOAD_URL_SECONDS

_URL = re.compile(r"s3://([A-Za-z0-9._-]+)(?:/(.*))?")
#: The date and region in a signature's scope.
_SCOPE = re.compile(rb"/[0-9]{8}/([^/]+)/")
_PASSING = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)


class Bucket:
    """Uploads of at most `limit` bytes. The keys and endpoint come from where boto3 looks."""

    def __init__(self, url: str, limit: int) -> None:
        if not (match := _URL.fullmatch(url)):
            raise ConfigurationError("a staging URL is s3://bucket or s3://bucket/prefix")
        self._bucket, prefix = match[1], (match[2] or "").strip("/")
        self._prefix, self._limit = f"{prefix}/" if prefix else "", limit
        self.location = f"s3://{self._bucket}/{self._prefix}"
        config = Config(
            signature_version="s3v4",
            connect_timeout=5,
            read_timeout=30,
            retries={"mode": "standard", "total_max_attempts": 3},
        )
        with self._explained():
            session = boto3.session.Session()
            with closing(session.client("s3", config=config)) as first:
                region = self._find_region(first)
            self._client = session.client("s3", region, config=config)

    def upload_url(self, id: str) -> str:
        with self._explained():
            url: str = self._client.generate_presigned_url(
                "put_object", self._object(id), UPLOAD_URL_SECONDS
            )
        return url

    def exists(self, id: str) -> bool:
        # A HEAD of a missing object is 403 for keys that may list only this prefix.
        key = self._prefix + id
        with self._explained():
            listed = self._client.list_objects_v2(Bucket=self._bucket, Prefix=key, MaxKeys=1)
        for found in listed.get("Contents", ()):
            if found["Key"] == key:
                check_size(found["Size"], self._limit)
                return True
        return False

    def fetch(self, id: str, scratch: Path) -> Path:
        with (
            self._explained(),
            closing(self._client.get_object(**self._object(id))["Body"]) as body,
            (scratch / id).open("wb") as target,
        ):
            copy(body.iter_chunks(CHUNK_BYTES), target, self._limit)  # its URL may be used again
        return scratch / id

    def remove(self, id: str) -> None:
        with self._explained():
            self._client.delete_object(**self._object(id))

    def _find_region(self, client: Any) -> str | None:
        """List the prefix, and return the region that the successful request was signed for.

        boto3 follows a redirect to the bucket's region, but goes on signing URLs for its own.
        Wrong keys or a wrong bucket fail here too, and not at the first client's upload.
        """
        sent: list[Any] = []
        client.meta.events.register("before-send.s3", lambda request, **_: sent.append(request))
        client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
        scope = _SCOPE.search(sent[-1].headers["Authorization"])
        return scope[1].decode() if scope else None

    def _object(self, id: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + id}

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Only an error's name is passed on: its text can hold a key id or a signed URL."""
        try:
            yield
        except exceptions.ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            raise BackendError(
                f"{self.location} answered {error.response.get('Error', {}).get('Code', status)}",
                retryable=status >= 500 or status == 429,
            ) from None
        except exceptions.BotoCoreError as error:
            raise BackendError(
                f"cannot use {self.location}: {type(error).__name__}",
                retryable=isinstance(error, _PASSING),
            ) from None
