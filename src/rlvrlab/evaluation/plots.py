"""The report's figures, as SVG images that the page embeds."""

import base64
import io
from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

Row = dict[str, Any]
PALETTE = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#8c510a"  # colour-blind safe
GREY = "#666666"
TITLES = {"accuracy": "training accuracy", "validation": "validation accuracy", "tied_share": "groups that tie"}
DASHES = "-", "--", ":"  # once the colours run out


class Plots:
    def __init__(self, results: list[Row], cells: Iterable[Axes] = ()) -> None:
        """Plots fill `cells` in turn. Past those, each gets a figure of its own."""
        trained = list(dict.fromkeys(row["model"] for row in results if row["baseline"]))
        self.colours = dict(zip(trained, cycle(PALETTE), strict=False))
        self.dashes = {name: DASHES[number // len(PALETTE) % len(DASHES)] for number, name in enumerate(trained)}
        self.cells = iter(cells)

    def differences(self, rows: list[Row]) -> Axes:
        axes = self._axes("difference, with its 95% interval", "", height=0.9 + 0.3 * len(rows), width=8)
        for place, row in enumerate(rows):
            colour = self.colours.get(row["a"], GREY)
            if row["low"] is not None:
                axes.plot([row["low"], row["high"]], [place, place], color=colour, linewidth=2)
            hollow = row["verdict"] == "no detectable difference"
            axes.plot(row["diff"], place, "o", color=colour, markerfacecolor="white" if hollow else colour)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_yticks(range(len(rows)), [f"{row['a']} - {row['b']}" for row in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        return axes

    def accuracy_for(self, cost: str, title: str, results: list[Row], checkpoints: Sequence[Row] = ()) -> Axes:
        axes = self._axes(title, f"held-out {results[0]['measure']}")
        for row in results:
            colour, spent = self.colours.get(row["model"], GREY), row["cost"][cost]
            if earlier := sorted((r[cost], r["pass_at_1"]) for r in checkpoints if r["model"] == row["model"]):
                axes.plot(*zip(*earlier, (spent, row["pass_at_1"]), strict=True), ".-", color=colour, alpha=0.5)
            if row["low"] is not None:
                axes.plot([spent, spent], [row["low"], row["high"]], color=colour)
            axes.plot(spent, row["pass_at_1"], "o", color=colour, label=row["model"])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        return axes

    def curve(self, curves: pl.DataFrame, column: str) -> Axes:
        """The mean over seeds, in a band from the lowest seed to the highest, for steps that all seeds reached."""
        axes, value = self._axes("step", TITLES.get(column, column)), pl.col(column)
        for (arm,), frame in curves.drop_nulls(column).partition_by("arm", as_dict=True).items():
            steps = frame.group_by("step").agg(pl.len(), mean=value.mean(), low=value.min(), high=value.max())
            steps = steps.filter(pl.col("len") == pl.col("len").max()).sort("step")
            line = self._line(str(arm))
            axes.plot(steps["step"], steps["mean"], marker="." if len(steps) < 20 else None, **line)
            axes.fill_between(steps["step"], steps["low"], steps["high"], color=line["color"], alpha=0.15, linewidth=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return axes

    def pass_at_k(self, results: list[Row]) -> Axes:
        axes = self._axes("k", "pass@k")
        axes.set_xscale("log", base=2)
        for row in results:
            ks = list(map(int, row["pass_at_k"]))
            axes.plot(ks, list(row["pass_at_k"].values()), marker="o", **self._line(row["model"]))
            axes.set_xticks(ks, list(row["pass_at_k"]))
        axes.minorticks_off()
        return axes

    def by_layer(self, layers: list[Row]) -> Axes:
        axes, numbered = self._axes("layer", "", width=6.5), [row for row in layers if row["layer"].isdigit()]
        for key, colour in zip(("sparsity", "overlap", "sign_conflicts", "cosine"), PALETTE, strict=False):
            if points := [(int(row["layer"]), row[key]) for row in numbered if row[key] is not None]:
                axes.plot(*zip(*points, strict=True), ".-", color=colour, label=key.replace("_", " "))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return axes

    def _axes(self, x: str, y: str, width: float = 5.2, height: float = 3.2) -> Axes:
        axes = next(self.cells, None) or Figure(figsize=(width, height), layout="constrained").subplots()
        axes.set(xlabel=x, ylabel=y)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#eeeeee")
        return axes

    def _line(self, model: str) -> dict[str, Any]:
        return {"color": self.colours.get(model, GREY), "linestyle": self.dashes.get(model, "-"), "label": model}


def as_image(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    assert figure
    if entries := len(axes.get_legend_handles_labels()[0]):
        axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
        figure.set_figheight(max(figure.get_figheight(), 0.7 + 0.2 * entries))  # room for the legend
    return "data:image/svg+xml;base64," + base64.b64encode(as_svg(figure).encode()).decode()


def as_svg(figure: Figure, letters: str = "path") -> str:
    """`letters="none"` leaves text to the viewer's fonts, which makes a smaller file."""
    svg = io.StringIO()
    # With a fixed salt and no date, the same data gives the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "rlvrlab", "svg.fonttype": letters}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
