"""Images, as problems and messages hold them."""

from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

IMAGE = "<image>"  # in a message's text: where the next of its images goes


@dataclass(frozen=True)
class Image:
    digest: str  # of the file's content, as 16 hexadecimal digits
    source: str | bytes = field(compare=False, repr=False)  # a path from the workspace, or the content itself

    def content(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else Path(self.source).read_bytes()

    def open(self) -> Any:
        """As an RGB image of Pillow's."""
        from PIL import Image as Pillow

        return Pillow.open(BytesIO(self.content())).convert("RGB")
