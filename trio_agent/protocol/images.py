"""Images for a model to see."""

import os
import re
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Self

import attrs

from .paths import is_file

MAX_IMAGE_BYTES = 10 * 2**20

_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)",
    re.S,
)


@attrs.frozen
class Image:
    url: str = attrs.field(repr=lambda url: f"{url[:30]}…")
    """A `data:` URL, or one that the server fetches."""

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises `ValueError` unless `data` starts like an image that models take."""
        if len(data) > MAX_IMAGE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_IMAGE_BYTES >> 20} MiB for an image")
        if not (match := _SIGNATURE.match(data)):
            raise ValueError("it is not a PNG, JPEG, GIF or WebP image")
        return cls(f"data:image/{match.lastgroup};base64,{b64encode(data).decode()}")


ImageSource = Image | bytes | str | os.PathLike[str]


@attrs.frozen
class BrokenImage:
    problem: str


def load_image(source: ImageSource | BrokenImage) -> Image | BrokenImage:
    """From bytes, a URL or a path, which is read now."""
    try:
        if isinstance(source, Image | BrokenImage):
            return source
        if isinstance(source, bytes):
            return Image.from_bytes(source)
        if isinstance(source, str) and source.startswith(("http://", "https://")):
            return Image(source.encode().decode())  # which refuses a lone surrogate
        if isinstance(source, str) and source.startswith("data:"):
            return Image.from_bytes(b64decode(source.partition(",")[2]))
        if not is_file(path := Path(source)):
            raise ValueError("there is no such file")
        with path.open("rb") as file:
            return Image.from_bytes(file.read(MAX_IMAGE_BYTES + 1))
    except (OSError, ValueError) as error:
        name = "An image" if isinstance(source, bytes) else f"The image {str(source)[:200]!r}"
        return BrokenImage(f"{name} cannot be used: {getattr(error, 'strerror', error)}.")
