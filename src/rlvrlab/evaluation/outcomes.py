"""A row for each evaluated response, and the measures taken from such rows."""

from collections.abc import Callable
from dataclasses import replace
from math import comb

import polars as pl

from rlvrlab.core.records import Batch, Group, Rollout, Stop
from rlvrlab.core.service import Model
from rlvrlab.core.votes import canonical

COLUMNS = {
    "id": pl.String,
    "sample": pl.Int32,
    "correct": pl.Boolean,
    "reward": pl.Float64,  # null when unscorable
    "tokens": pl.Int32,
    "truncated": pl.Boolean,
    "answer": pl.String,
    "vote": pl.Int32,  # equal for a problem's equivalent answers
    "response": pl.String,
}
SETTING = "checkpoint", "temperature", "limit"  # further columns of a stored table; checkpoint is null for the last


def cut(batch: Batch, limit: int, model: Model) -> Batch:
    """What the same random streams would have given under a lower token limit."""

    def shortened(rollout: Rollout) -> Rollout:
        if rollout.written <= limit:
            return replace(rollout)
        tokens = rollout.tokens[:limit]
        text = model.decode(tokens.tolist())
        return Rollout.single_turn(
            rollout.problem, rollout.context, tokens, rollout.logprobs[:limit], Stop.TRUNCATED, text
        )

    return [[shortened(rollout) for rollout in group] for group in batch]


def outcomes(batch: Batch, same_answer: Callable[[str, str], bool]) -> pl.DataFrame:
    rows = [
        (
            rollout.problem.id,
            sample,
            rollout.correct,
            rollout.reward,
            rollout.written,
            rollout.stop is not Stop.FINISHED,
            rollout.answer,
            vote,
            rollout.transcript,
        )
        for group in batch
        for sample, (rollout, vote) in enumerate(zip(group, _votes(group, same_answer), strict=True))
    ]
    return pl.DataFrame(rows, schema=COLUMNS, orient="row")


def _votes(group: Group, same_answer: Callable[[str, str], bool]) -> list[int | None]:
    answers = canonical((rollout.answer for rollout in group), same_answer)
    return [None if answer is None else answers.index(answer) for answer in answers]


def is_judged(frame: pl.DataFrame) -> bool:
    """Whether every scorable response has a verdict."""
    return not frame.drop_nulls("reward")["correct"].has_nulls()


def scored(frame: pl.DataFrame, by_verdict: bool | None = None) -> pl.DataFrame:
    """Adds `score`, which the measures below read: the verdict as 0 or 1, or else the reward. Never a mix."""
    verdict = pl.when(pl.col("reward").is_not_null()).then(pl.col("correct").cast(pl.Float64))
    return frame.with_columns(
        score=verdict if (is_judged(frame) if by_verdict is None else by_verdict) else pl.col("reward")
    )


def at(frame: pl.DataFrame, temperature: float, limit: int, checkpoint: int | None = None) -> pl.DataFrame:
    return frame.filter(pl.col("checkpoint").eq_missing(checkpoint), temperature=temperature, limit=limit)


def describe(frame: pl.DataFrame) -> dict[str, float]:
    """Means over responses."""
    no_answer = pl.col("answer").is_null() & pl.col("score").is_not_null()
    return frame.select(
        pl.col("tokens").mean(),
        pl.col("truncated").mean(),
        no_answer.mean().alias("no_answer"),
        (no_answer | pl.col("truncated")).mean().alias("truncated_or_no_answer"),
        pl.col("score").is_null().mean().alias("unscorable"),
    ).row(0, named=True)


def problem_scores(frame: pl.DataFrame) -> dict[str, float]:
    """Each problem's mean over its scorable responses. Problems with none are left out."""
    means = frame.drop_nulls("score").group_by("id", maintain_order=True).agg(pl.col("score").mean())
    return dict(means.iter_rows())


def solved_counts(frame: pl.DataFrame) -> dict[str, tuple[int, int]]:
    """For each problem, how many responses were right, and how many were scorable. Empty without verdicts."""
    if not is_judged(frame):
        return {}
    counts = frame.drop_nulls("score").group_by("id", maintain_order=True).agg(pl.col("correct").sum(), pl.len())
    return {id: (right, total) for id, right, total in counts.iter_rows()}


def pass_at(k: int, right: int, total: int) -> float:
    """The chance that k of the responses, drawn without replacement, include a right one."""
    return 1 - comb(total - right, k) / comb(total, k)


def pass_at_each_k(frame: pl.DataFrame) -> dict[int, float]:
    """For powers of two and for all samples, over the problems with at least k scorable responses."""
    counts = list(solved_counts(frame).values())
    most = max((total for _, total in counts), default=0)
    chances = {
        k: [pass_at(k, right, total) for right, total in counts if total >= k]
        for k in range(1, most + 1)
        if k.bit_count() == 1 or k == most
    }
    return {k: sum(each) / len(each) for k, each in chances.items()}


def majority_accuracy(frame: pl.DataFrame) -> float:
    """The score of each problem's most common answer. Tied answers share it; no answer at all scores 0."""
    scorable = frame.drop_nulls("score")
    tallies = (
        scorable.drop_nulls("vote").group_by("id", "vote", maintain_order=True).agg(pl.len(), pl.col("score").mean())
    )
    winners = tallies.filter(pl.col("len") == pl.col("len").max().over("id"))
    return sum(problem_scores(winners).values()) / max(scorable["id"].n_unique(), 1)
