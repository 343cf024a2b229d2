"""The file format of a thread: a header line, then one record a line."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable

import orjson

from ..protocol.codec import record_from_json, to_json
from ..protocol.errors import ThreadUnreadable, explain
from ..protocol.records import Record

FORMAT_VERSION = 1


def header(thread_id: str, created_at: float) -> bytes:
    fields = {"type": "thread", "format": FORMAT_VERSION, "id": thread_id, "created_at": created_at}
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)


def encode(records: Iterable[Record]) -> bytes:
    return b"".join(
        orjson.dumps(to_json(record), option=orjson.OPT_APPEND_NEWLINE) for record in records
    )


def check_format(version: object, source: str) -> None:
    if version != FORMAT_VERSION:
        raise ThreadUnreadable(
            f"{source} has format {version}, and this release of trio-agent reads format "
            f"{FORMAT_VERSION}. Upgrade trio-agent to open it."
        )


class Decoder:
    """Takes a file a line at a time, and keeps what a writer needs in order to go on."""

    def __init__(self, source: str, take: Callable[[Record], None]) -> None:
        self._source = source
        self._take = take
        self._line_number = 0
        self.has_header = False
        self.size = 0
        """The bytes so far, without a last line that a crash tore."""
        self.torn = False
        self.mid_line = False
        """The last line lacked its line break, so nothing follows it."""

    def feed(self, line: bytes) -> None:
        self._line_number += 1
        if not line.endswith(b"\n"):
            self.mid_line, self.torn = True, _is_torn(line)
            if self.torn:
                return
        self.size += len(line)
        if (line := line.removeprefix(BOM_UTF8).strip()) and (record := self._parse(line)):
            self._take(record)

    def _parse(self, line: bytes) -> Record | None:
        try:
            fields = orjson.loads(line)
            if self.has_header:
                return record_from_json(fields)
            check_format(fields["format"], self._source)
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            cause = error if isinstance(error, ValueError) else explain(error)
            raise ThreadUnreadable(
                f"Line {self._line_number} of {self._source} is not a record ({cause}). "
                "The file was left as it is."
            ) from error
        self.has_header = True
        return None


def _is_torn(last_line: bytes) -> bool:
    try:
        orjson.loads(last_line.removeprefix(BOM_UTF8))
    except orjson.JSONDecodeError:
        return b"\r" not in last_line.rstrip()  # or it is many lines, saved with other line ends
    return False
