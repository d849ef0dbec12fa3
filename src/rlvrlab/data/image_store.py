"""Keeps each distinct image once: a tiny one in its table, and any other as a file named by its digest."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rlvrlab.core.images import Image
from rlvrlab.core.records import Problem

# DVC takes far longer over many tiny files than over one table, but every stage holds its table in memory.
LARGEST_INLINE = 4096
INLINE_IN_ALL = 64 * 2**20


def write_image(image: Image, folder: Path) -> Path:
    image = Image(image.digest, image.content())
    path = folder / f"{image.digest}.{image.header().format.lower().replace('mpo', 'jpeg')}"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes(image.content())
    return path


class ImageStore:
    def __init__(self, folder: Path, copies_files: bool = True) -> None:
        self._folder, self._copies_files = folder, copies_files
        self._kept: dict[str, Image] = {}
        self._inline = 0

    def keep(self, problem: Problem) -> Problem:
        return replace(problem, images=tuple(map(self._keep, problem.images)))

    def drop_all_but(self, problems: Iterable[Problem]) -> None:
        if self._folder.exists():
            used = {image.digest for problem in problems for image in problem.images}
            for path in list(self._folder.iterdir()):
                if path.stem not in used:
                    path.unlink()

    def _keep(self, image: Image) -> Image:
        if isinstance(image.source, str) and not self._copies_files:
            return image
        if image.digest not in self._kept:
            image = Image(image.digest, content := image.content())
            if len(content) <= LARGEST_INLINE and self._inline + len(content) <= INLINE_IN_ALL:
                self._inline += len(content)
            else:
                image = Image(image.digest, write_image(image, self._folder).as_posix())
            self._kept[image.digest] = image
        return self._kept[image.digest]
