"""Images, as problems and messages hold them."""

import hashlib
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

IMAGE = "<image>"  # in a message's text: where the next of its images goes
FORMATS = "PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"  # not all of Pillow's: for EPS it would run a program


@dataclass(frozen=True)
class Image:
    digest: str  # of the file's content, as 16 hexadecimal digits
    source: str | bytes = field(compare=False, repr=False)  # a path from the workspace, or the content itself

    @classmethod
    def of(cls, content: bytes) -> "Image":
        return cls(hashlib.sha256(content).hexdigest()[:16], content)

    def as_json(self) -> dict[str, str]:
        if isinstance(self.source, bytes):
            return {"digest": self.digest, "base64": b64encode(self.source).decode()}
        return {"digest": self.digest, "path": self.source}

    @classmethod
    def from_json(cls, stored: dict[str, str]) -> "Image":
        return cls(stored["digest"], stored.get("path") or b64decode(stored["base64"]))

    def content(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else Path(self.source).read_bytes()

    def header(self) -> Any:
        """An image of Pillow's that knows its size and format, and is not yet decoded."""
        from PIL import Image as Pillow

        return Pillow.open(BytesIO(self.content()), formats=FORMATS)

    def open(self) -> Any:
        """As a person sees it: an RGB image of Pillow's, upright and on white. Of an animation, the first frame."""
        from PIL import Image as Pillow
        from PIL import ImageOps

        image = ImageOps.exif_transpose(self.header())
        if image.mode[0] in "IF":  # Pillow would clip these greys at 255, and so make most of them white
            image = Pillow.fromarray(_eight_bits(np.asarray(image), image.info.get("transparency")))
        if image.has_transparency_data:
            image = Pillow.alpha_composite(Pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")

    def thumbnail(self, side: int) -> bytes:
        """A PNG whose longer side is at most `side`."""
        image, file = self.open(), BytesIO()
        image.thumbnail((side, side))
        image.save(file, "PNG", icc_profile=None)
        return file.getvalue()


def _eight_bits(greys: np.ndarray, transparent: int | None) -> np.ndarray:
    """32-bit formats do not say what white is, so it is the least of the usual values that fits."""
    levels = np.nan_to_num(greys.astype(np.float32), posinf=0).clip(0)
    usual = [65535] if greys.itemsize == 2 else [1, 255, 65535]
    white = next((value for value in usual if levels.max() <= value), levels.max())
    return np.where(greys == transparent, 255, (levels * (255 / white)).round()).astype(np.uint8)
