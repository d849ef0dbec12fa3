"""Turns what a row gives as an image, such as a path, bytes or a data: URI, into a checked Image."""

import base64
import os
import re
import unicodedata
import warnings
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rlvrlab.core.errors import first_line
from rlvrlab.core.images import FORMATS, Image
from rlvrlab.data import golds
from rlvrlab.data.rows import BadRow, is_pillow

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 256 * 2**20
KEYS = "bytes", "image", "image_url", "url", "path", "base64"  # in an object, the first with a value holds the image
ENDING = r"\.(png|jpe?g|gif|webp|bmp|tiff?|avif|heic|svg)\b"

_LOOKS_LIKE_ONE = re.compile(rf"{ENDING}|^\s*(data:image|https?://|file://|iVBOR|/9j/|UklGR|R0lGOD)", re.IGNORECASE)
_BASE64 = re.compile(r"(iVBOR|/9j/|UklGR|R0lGOD|Qk|SUkq|TU0A|AAAA)[\w+/\s]{40,}=*")
_DATA_URI = re.compile(r"data:[^,]*;base64,", re.IGNORECASE)


def unwrapped(value: Any) -> Any:
    """The image inside {bytes, path}, {image: ...} and the like. None if there is none."""
    while isinstance(value, dict):
        value = next((value[key] for key in KEYS if not golds.is_empty(value.get(key))), None)
    return None if golds.is_empty(value) else value


class ImageReader:
    def __init__(self, decodes: bool = True) -> None:
        self.decodes = decodes  # each distinct image once, to find a broken one while its row is known
        self.folders: list[Path] = []  # where a relative path starts from, before the workspace
        self.tried: set[str] = set()  # every path looked at, whether a file was there or not
        self.from_files: list[str] = []  # the digest of each image that a path gave, in turn
        self._files: dict[str, Image] = {}
        self._decoded: set[str] = set()

    def is_image(self, text: str) -> bool:
        """A column named image may also name a container's image."""
        return bool(_LOOKS_LIKE_ONE.search(text) or self._find(text.strip()))

    def read(self, given: Any) -> Image:
        value = unwrapped(given)
        if is_pillow(value):
            value = _encoded(value)
        elif isinstance(value, str):
            value = value.strip()
            if re.match("https?://", value, re.IGNORECASE):
                raise BadRow(f"the image {value!r:.80} is a URL, and none is fetched. Download it, and give its path.")
            if not (uri := _DATA_URI.match(value)) and not _BASE64.fullmatch(value):
                return self._file(value)
            try:
                value = base64.b64decode(unquote(value[uri.end() if uri else 0 :]) + "==", altchars="-_")
            except ValueError:
                raise BadRow("the image's base64 text is damaged. Encode it again.") from None
        if not isinstance(value, bytes):
            raise BadRow(f"{given!r:.60} is not an image. Give a path, a data: URI or the file's bytes.")
        return self._checked(Image.of(value), "the image")

    def _find(self, written: str) -> str | None:
        """Also as Windows writes paths, and with accents composed or not."""
        name = unquote(written[7:]) if written.startswith("file://") else os.path.expanduser(written)
        forward = name.replace("\\", "/")
        spellings = name, unicodedata.normalize("NFC", forward), unicodedata.normalize("NFD", forward)
        names = dict.fromkeys(os.fsdecode(each.encode(errors="replace")) for each in spellings)  # UTF-8 in any locale
        for path in (str(folder / name) for folder in (*self.folders, Path()) for name in names):
            self.tried.add(path)
            if os.path.isfile(path):
                return path
        return None

    def _file(self, written: str) -> Image:
        if (path := self._find(written)) is None:
            start = f"{self.folders[0]}/ or from the workspace" if self.folders else "the workspace"
            raise BadRow(f"the image {written!r:.200} does not exist. Give its path from {start}.")
        if path not in self._files:
            try:
                if os.path.getsize(path) > MAX_FILE_BYTES:
                    raise BadRow(f"the image {path} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Scale it down.")
                image = Image.of(Path(path).read_bytes())
            except OSError as error:
                raise BadRow(f"the image {path} cannot be read: {error.strerror}. Check its permissions.") from None
            self._files[path] = Image(self._checked(image, f"the image {path}").digest, path)
        self.from_files.append(self._files[path].digest)
        return self._files[path]

    def _checked(self, image: Image, name: str) -> Image:
        if self.decodes and image.digest not in self._decoded:
            _decode(image, name)
            self._decoded.add(image.digest)
        return image


def _decode(image: Image, name: str) -> None:
    from PIL import Image as Pillow

    too_large = BadRow(f"{name} is over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        with warnings.catch_warnings(action="ignore"):  # of sizes that are refused here, and of odd metadata
            width, height = image.header().size
            if width * height <= MAX_PIXELS:
                image.open()
                return
    except Pillow.DecompressionBombError:
        pass
    except Pillow.UnidentifiedImageError:
        if image.content().startswith(b"version https://git-lfs"):
            raise BadRow(f"{name} is a Git LFS pointer. Pull its data.") from None
        raise BadRow(f"{name} is damaged, or is none of {', '.join(FORMATS)}. Save it again as one of them.") from None
    except Exception as error:  # each decoder has its own
        raise BadRow(f"{name} is damaged or cut short ({first_line(error)}). Copy or save it again.") from None
    raise too_large


def _encoded(image: Any) -> bytes:
    """Losslessly. Only a generator gives Pillow's images: files and `datasets` give their bytes."""
    file = BytesIO()
    image.save(file, "TIFF" if image.mode in ("CMYK", "I", "F") else "PNG", exif=image.getexif())
    return file.getvalue()
