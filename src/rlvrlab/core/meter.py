"""Collects a step's metrics."""

import re
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike


@dataclass
class Meter:
    sums: dict[str, float] = field(default_factory=dict)
    counts: dict[str, float] = field(default_factory=dict)

    def mean(self, name: str, values: ArrayLike, weights: ArrayLike = 1.0) -> None:
        """The metric is the mean of all values given under this name, in any number of calls."""
        array = np.asarray(values, dtype=np.float64)
        if array.size:
            each = np.full(array.shape, weights, np.float64)
            self.add(name, float((array * each).sum()))
            self.counts[name] = self.counts.get(name, 0.0) + float(each.sum())

    def add(self, name: str, amount: float) -> None:
        """The metric is the sum of all amounts given under this name."""
        self.sums[name] = self.sums.get(name, 0.0) + amount

    def merge(self, other: "Meter") -> None:
        """As if all that `other` was given had been given here."""
        for own, others in ((self.sums, other.sums), (self.counts, other.counts)):
            for name, amount in others.items():
                own[name] = own.get(name, 0.0) + amount

    def values(self) -> dict[str, float]:
        return {metric_name(name): total / self.counts.get(name, 1) for name, total in sorted(self.sums.items())}


def metric_name(name: str) -> str:
    """A name that MLflow accepts: it refuses `@`, and anything that reads as a relative path."""
    pieces = re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_")).split("/")
    return "/".join(re.sub(r"^\.+", "_", piece) or "_" for piece in pieces)[:250]
