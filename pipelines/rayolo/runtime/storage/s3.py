"""Locations in an S3 bucket."""

from __future__ import annotations

import io
import posixpath
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from botocore.exceptions import ClientError

from rayolo.runtime.storage.location import Entry, Location
from rayolo.runtime.storage.s3_client import Result, request, status
from rayolo.runtime.storage.s3_connection import Action, Allowed, connection
from yolo_core.errors import InputError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import ListObjectsV2OutputTypeDef

# SeaweedFS keeps real folders, and answers for one as for an empty file with this ETag.
_FOLDER_ETAG = '""'
# The file that tries out conditional writes has this prefix, and listings hide it.
_TRIAL = ".rayolo-trial-"


@dataclass(frozen=True, slots=True)
class S3Location(Location):
    """A key, taken literally: `%20` and `+` are not decoded."""

    bucket: str
    key: str
    top: str | None = field(default=None, compare=False, repr=False)
    """The URL that the user named and this one was reached from, if it is another. Access is given to it as a whole."""
    is_local = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that has just started learns with the location that a refusal here is not the user's mistake."""
        return _received, (self.bucket, self.key, self.top, connection().allowed)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".removesuffix("/")

    def __truediv__(self, path: str) -> S3Location:
        return S3Location(self.bucket, self._prefix + path, self._top) if path else self

    @property
    def name(self) -> str:
        return posixpath.basename(self.key) or self.bucket

    @property
    def parent(self) -> S3Location:
        return S3Location(self.bucket, posixpath.dirname(self.key), self._top)

    def entry(self) -> Entry | None:
        if not self.key:
            return None
        try:
            head = self._request("read", lambda s3: s3.head_object(Bucket=self.bucket, Key=self.key))
        except FileNotFoundError:
            return None
        if head["ETag"] == _FOLDER_ETAG:
            return None
        return Entry(self.parent, self.name, head["ContentLength"], head["ETag"], head["LastModified"].timestamp())

    def exists(self) -> bool:
        return self.entry() is not None or bool(self._page(MaxKeys=1).get("Contents"))

    def list(self, broken_links: bool = False) -> Iterator[Entry]:
        for page in self._pages():
            for item in page.get("Contents", ()):
                # A key that ends in a slash is a console's marker for an empty folder.
                if not item["Key"].endswith("/") and _TRIAL not in item["Key"]:
                    path = item["Key"].removeprefix(self._prefix)
                    yield Entry(self, path, item["Size"], item["ETag"], item["LastModified"].timestamp())

    def folders(self) -> Iterator[str]:
        for page in self._pages(Delimiter="/"):
            yield from (item["Prefix"].removeprefix(self._prefix)[:-1] for item in page.get("CommonPrefixes", ()))

    def read(self) -> bytes:
        return self._get()[0]

    def read_range(self, start: int, length: int) -> bytes:
        return self._get(Range=f"bytes={start}-{start + length - 1}")[0] if length > 0 else b""

    def open(self, size: int | None = None) -> BinaryIO:
        if size is None:
            if (entry := self.entry()) is None:
                raise FileNotFoundError(str(self))
            size = entry.size
        return cast(BinaryIO, _RangedReader(self, size))

    def write(self, data: bytes) -> None:
        self._request("write", lambda s3: s3.put_object(Bucket=self.bucket, Key=self.key, Body=data))

    def delete(self) -> None:
        self._request("write", lambda s3: s3.delete_object(Bucket=self.bucket, Key=self.key))

    def discard_partial_files(self) -> None:
        """S3 keeps nothing of an upload that was cut short."""

    def read_versioned(self) -> tuple[bytes, str]:
        return self._get()

    def write_if(self, data: bytes, version: str | None) -> bool:
        if self.bucket not in connection().conditional_buckets:
            (self.parent / f"{_TRIAL}{uuid.uuid4().hex}")._try_conditional_writes()
            connection().conditional_buckets.add(self.bucket)
        return self._put_if(data, version)

    def _try_conditional_writes(self) -> None:
        """Some stores accept the conditions and ignore them, which would tell every writer that it had won."""
        created = self._put_if(b"first", None)
        try:
            version = self.read_versioned()[1] if created else None
            honoured = (
                created
                and not self._put_if(b"second", None)
                and not self._put_if(b"third", f'"{"0" * 32}"')
                and self._put_if(b"fourth", version)
            )
        finally:
            self.delete()
        if not honoured:
            raise InputError(
                f"s3://{self.bucket} does not honour conditional writes (If-None-Match and If-Match), so two processes "
                "could work on one run at once. Upgrade the S3 server, or set RAYOLO_HOME to another store or a folder."
            )

    def _put_if(self, data: bytes, version: str | None) -> bool:
        condition: dict[str, Any] = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        attempts = 0

        def put(s3: S3Client) -> bool:
            nonlocal attempts
            attempts += 1
            try:
                s3.put_object(Bucket=self.bucket, Key=self.key, Body=data, **condition)
            except ClientError as error:
                if status(error) == 501:  # Not implemented, which the trial reports.
                    return False
                if status(error) != 412:
                    raise
                # An earlier attempt may have been stored, and only its answer lost.
                return attempts > 1 and self.read() == data
            return True

        try:
            return self._request("write", put)
        except FileNotFoundError:
            return False

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    @property
    def _top(self) -> str:
        return self.top or str(self)

    def _request(self, action: Action, call: Callable[[S3Client], Result]) -> Result:
        return request(str(self), action, self._top, call)

    def _pages(self, **options: Any) -> Iterator[ListObjectsV2OutputTypeDef]:
        yield (page := self._page(**options))
        while page.get("IsTruncated"):
            yield (page := self._page(**options, ContinuationToken=page["NextContinuationToken"]))

    def _page(self, **options: Any) -> ListObjectsV2OutputTypeDef:
        return self._request("list", lambda s3: s3.list_objects_v2(Bucket=self.bucket, Prefix=self._prefix, **options))

    def _get(self, **options: Any) -> tuple[bytes, str]:
        def get(s3: S3Client) -> tuple[bytes, str]:
            response = s3.get_object(Bucket=self.bucket, Key=self.key, **options)
            data = response["Body"].read()
            if response["ETag"] == _FOLDER_ETAG:
                raise FileNotFoundError(str(self))
            return data, response["ETag"]

        return self._request("read", get)


def _received(bucket: str, key: str, top: str | None, allowed: Allowed) -> S3Location:
    connection().note_allowed(allowed)
    return S3Location(bucket, key, top)


class _RangedReader(io.RawIOBase):
    """A file whose every read is one ranged request."""

    def __init__(self, location: Location, size: int) -> None:
        self._location, self._size, self._position = location, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise OSError("seek before the start of the file")
        self._position = origin + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        data = self._location.read_range(self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data
