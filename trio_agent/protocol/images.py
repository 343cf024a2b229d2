"""Images for a model to see."""

import re
from base64 import b64encode
from typing import Self

import attrs

MAX_IMAGE_BYTES = 10 * 2**20

_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)",
    re.S,
)


@attrs.frozen
class Image:
    url: str = attrs.field(repr=lambda url: f"{url[:30]}…")
    """A `data:` URL."""

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises `ValueError` unless `data` starts like an image that models take."""
        if len(data) > MAX_IMAGE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_IMAGE_BYTES >> 20} MiB for an image")
        if not (match := _SIGNATURE.match(data)):
            raise ValueError("it is not a PNG, JPEG, GIF or WebP image")
        return cls(f"data:image/{match.lastgroup};base64,{b64encode(data).decode()}")
