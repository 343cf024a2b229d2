"""The file format of a thread: a header line, then one record a line."""

from codecs import BOM_UTF8
from collections.abc import Iterable
from io import BytesIO

import orjson
import trio

from ..protocol.codec import record_from_json, to_json
from ..protocol.errors import ThreadUnreadable, explain
from ..protocol.records import Record

FORMAT_VERSION = 1
BYTES_PER_SLICE = 64 * 2**10


def header(thread_id: str, created_at: float) -> bytes:
    fields = {"type": "thread", "format": FORMAT_VERSION, "id": thread_id, "created_at": created_at}
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)


def encode(records: Iterable[Record]) -> bytes:
    return b"".join(
        orjson.dumps(to_json(record), option=orjson.OPT_APPEND_NEWLINE) for record in records
    )


def whole_length(data: bytes) -> int:
    """The length of `data` without a last line that a crash tore."""
    end = data.rfind(b"\n") + 1
    try:
        orjson.loads(data[end:].removeprefix(BOM_UTF8))
    except orjson.JSONDecodeError:
        if b"\r" not in data[end:].rstrip():  # or it is many lines, saved with other line ends
            return end
    return len(data)  # it lacks only its line break, or is damaged in some other way


async def decode(data: bytes, source: str) -> list[Record]:
    """Parse in slices, so that a long thread does not hold up other sessions."""
    records = []
    has_header = False
    end, offset, slice_end = whole_length(data), 0, 0
    for number, line in enumerate(BytesIO(data), 1):
        if (offset := offset + len(line)) > end:
            break
        if offset > slice_end:
            slice_end = offset + BYTES_PER_SLICE
            await trio.lowlevel.checkpoint()
        if not (line := line.removeprefix(BOM_UTF8).strip()):
            continue
        try:
            fields = orjson.loads(line)
            if has_header:
                records.append(record_from_json(fields))
            elif fields["format"] != FORMAT_VERSION:
                raise ThreadUnreadable(
                    f"{source} has format {fields['format']}, and this release of trio-agent "
                    f"reads format {FORMAT_VERSION}. Upgrade trio-agent to open it."
                )
            has_header = True
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ThreadUnreadable(
                f"Line {number} of {source} is not a record ({explain(error)}). "
                "The file was left as it is."
            ) from error
    return records
