"""One HTTP/1.1 response: bytes in, its head and the pieces of its body out."""

import httptools

MAX_FRAMING_BYTES = 256 * 2**10
"""Of headers and the like, with no byte of the body between them."""


class Answer:
    """The methods `on_*` are httptools' callbacks."""

    def __init__(self) -> None:
        self.status = 0
        """Set once the head is whole."""
        self.headers: list[tuple[bytes, bytes]] = []
        self.pieces: list[bytes] = []
        """Of the body. The reader takes them out."""
        self.complete = False
        self.keeps_alive = False
        self.problem: str | None = None
        """Why it will never be complete. What came before that is still good."""
        self.on_body = self.pieces.append
        self._framing_bytes = 0
        self._parser = httptools.HttpResponseParser(self)
        # What hand-written servers send. A client that never pipelines cannot be misled by it.
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True,
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def feed(self, data: bytes | bytearray) -> None:
        """No bytes stand for the end of the connection."""
        if not data:
            self._at_the_end()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keeps_alive = False
            self.problem = f"its answer is not proper HTTP ({error})"
        self._framing_bytes = 0 if self.pieces else self._framing_bytes + len(data)
        if self._framing_bytes > MAX_FRAMING_BYTES:
            self.problem = f"it sent over {MAX_FRAMING_BYTES >> 10} KiB of headers"

    def discard(self) -> None:
        """The parser points back here, which would leave both to the garbage collector."""
        del self._parser

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("a second answer, which nobody asked for")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # or it is a trailer
            self.headers.append((name.lower(), value.strip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
        else:
            self.headers.clear()  # the real head is still to come

    def on_message_complete(self) -> None:
        if self.status:
            self.complete, self.keeps_alive = True, self._parser.should_keep_alive()

    def _at_the_end(self) -> None:
        framed = any(name in (b"content-length", b"transfer-encoding") for name, _ in self.headers)
        if not self.status:
            self.problem = "it was closed before any answer"
        elif framed:
            self.problem = "it was closed before the end of the answer"
        else:
            self.complete = True
