"""What a comparison found."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from matplotlib.figure import Figure

from ave_env.support import atomic, locked
from ave_scenarios.evaluation import tables
from ave_scenarios.evaluation.chats import chat_table, write_chats
from ave_scenarios.evaluation.figures import bars, curves, gallery, has_curves, looks
from ave_scenarios.evaluation.page import page, tables_as_html
from ave_scenarios.evaluation.scores import FEWEST_FOR_AN_INTERVAL, Scored
from ave_scenarios.evaluation.tables import counted
from ave_scenarios.evaluation.trajectories import trajectory_table
from ave_scenarios.reporting import Report, Row, Table, as_latex, as_markdown, as_text, short_names


class Results:
    """Shown as its table, in a notebook or by `print`. Each list of rows suits `pandas.DataFrame`."""

    def __init__(
        self,
        scores: Sequence[Scored],
        target: float | None,
        columns: int | None,
        notes: list[str],
        record: dict[str, Any],
    ) -> None:
        self._columns = columns
        names = short_names([name for scored in scores for name in (scored.entry.name, scored.model)])
        self._scores = [replace(scored, short_names=names) for scored in scores]
        self._metrics = [name for name in scores[0].metrics if all(name in scored.metrics for scored in scores)]
        self._traced = bool(scores[0].trace)
        self._has_chats = "chat" in scores[0].outcomes
        self._task = scores[0].setup.task
        self._target = self._nine_tenths_of_the_best() if target is None else target
        self.notes = notes
        """What a reader of the scores must know."""
        self.record = record
        """The contents of run.json: settings, versions and fingerprints."""
        self.folder: Path | None = None
        """Where it was last written."""

    @cached_property
    def finding(self) -> str:
        """Who did best at the middle budget and by how much, and who at the others, in a few sentences."""
        return tables.finding(self._scores)

    @cached_property
    def rows(self) -> list[Row]:
        """results.csv: a row for each `model`, `policy` and `budget`.

        Its costs are the mean `tokens`, `pixels` and `gflops`, with None for one that can't be known. `score` is the
        task's `metric` over `n` episodes, from `ci_low` to `ci_high`, which are NaN with fewer than five images. Any
        further metric has the columns NAME, NAME_low and NAME_high. The rest say how it was played: `privileged`,
        `glimpse_grid`, `resampling`, `precision`, `played_with`, `fit`, `seen` and `marks`.

        GFLOPs count a multiply-add as two. They leave out cutting the patches, EDGE's edge detection, and the pass
        over a whole unlabelled scene that stands in for its label.
        """
        return [scored.row() for scored in self._scores]

    @cached_property
    def outcomes(self) -> list[Row]:
        """scenes.csv: a row for each episode of each of `rows`."""
        return list(tables.per_episode(self._scores))

    @cached_property
    def differences(self) -> list[Row]:
        """differences.csv: every pair of rows that played the same episodes at one budget, for each `metric`.

        `p` is under 0.05 just when the interval leaves out 0, and `p_holm` has Holm's correction.
        """
        return [row for metric in self._metrics for row in tables.differences(self._scores, metric)]

    @cached_property
    def groups(self) -> list[Row]:
        """groups.csv: `rows` again for each `group` of episodes that the task scores apart, such as small targets."""
        return [{"group": name} | scored.row() for name, scores in self._by_group.items() for scored in scores]

    @cached_property
    def tokens_needed(self) -> list[Row]:
        """tokens_needed.csv: what each policy needs to reach the target, by straight lines between budgets."""
        return tables.tokens_needed(self._scores, self._target)

    @cached_property
    def seeds(self) -> list[Row]:
        """seeds.csv: `rows` again for each `run` of a method that has several."""
        return [{"run": run.entry.run} | run.row() for scored in self._scores for run in scored.runs]

    @cached_property
    def steps(self) -> list[Row]:
        """steps.csv: the score after each glimpse. It needs `trajectories=True`, and is empty otherwise."""
        return tables.by_step(self._scores) if self._traced else []

    @cached_property
    def trajectories(self) -> Any:
        """trajectories.parquet, as a `pyarrow.Table`. It needs `trajectories=True`, and is None otherwise.

        A row is a `step` of an `episode`, with its patch `boxes`, the flattened `belief` after it, and the `outcome`.
        For the task `answer`, it is chats.parquet.
        """
        if self._has_chats:
            return chat_table(self._scores)
        return trajectory_table(self._scores, self.record) if self._traced else None

    @cached_property
    def latex(self) -> str:
        """results.tex: a row for each policy and a column for each budget."""
        caption = f"{self._tables[0].caption.partition('. ')[0]}. The best policy without privilege is in bold."
        return as_latex(self._overviews[0].rows, caption)

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """Matplotlib figures, by their names.

        `accuracy` is the score against tokens, and `gflops` against those, where they are known. `looks` shows where
        each policy looks in the first 512 scenes, and `gallery` a few episodes. With trajectories, `steps` is the
        score after each glimpse at the largest budget.
        """
        scores = self._scores
        columns = self._columns
        budgets = sorted({scored.entry.budget for scored in scores})
        figures = {
            "accuracy": curves(scores, "tokens", columns, budgets) if has_curves(scores) else bars(scores, columns),
            "gflops": curves(scores, "gflops", columns),
            "looks": looks(scores, columns),
            "gallery": gallery(scores),
        }
        if self._traced:
            largest = [scored for scored in scores if scored.entry.budget == budgets[-1]]
            steps = [each for scored in largest for each in scored.step_by_step()]
            figures["steps"] = curves(steps, "tokens", columns, sweeps=False)
        return {name: figure for name, figure in figures.items() if figure}

    def write(self, folder: str | os.PathLike) -> None:
        """Write every file that `ave compare` does. A different run in that folder is moved aside."""
        with locked(Path(folder)):
            self._write(Report(Path(folder)))

    def _write(self, report: Report) -> None:
        """For a caller that holds the folder's lock."""
        for name in ("differences", "tokens_needed"):
            report.data(name, getattr(self, name))
        for name in ("groups", "seeds", "steps"):
            if rows := getattr(self, name):
                report.data(name, rows)
        report.data("results", self.rows)
        report.data("scenes", tables.per_episode(self._scores))
        report.text("results.md", "\n".join(as_markdown(*table) for table in self._details))
        report.text("results.tex", self.latex)
        if self._traced:
            with atomic(report.draft / "trajectories.parquet") as partial:
                pq.write_table(self.trajectories, partial, row_group_size=4096)
        if self._has_chats:
            write_chats(report.draft / "chats.parquet", self._scores)
        for name, figure in self.figures.items():
            report.figure(name, figure, ["png"] if name == "gallery" else ["png", "pdf", "svg"])
        html = page(self._scores, self._overviews, self._details, self.figures, self.notes, self.record)
        report.text("report.html", html)
        report.record(self.record)
        self.folder = report.folder

    def __repr__(self) -> str:
        parts = [f"{caption}\n{as_text(rows).rstrip()}" for rows, caption in self._tables]
        if self._target and len({scored.entry.budget for scored in self._scores}) > 1:
            column = f"tokens to reach {self._target:g} {self._task.unit}".replace(" %", "%").strip()
            needed = [
                {"model": row["model"], "policy": row["policy"], column: _reach(row)} for row in self.tokens_needed
            ]
            parts.append(as_text(needed).rstrip())
        return "\n\n".join(parts + self.notes)

    def _repr_html_(self) -> str:
        return tables_as_html(self._tables, self.notes)

    def _nine_tenths_of_the_best(self) -> float:
        best = max(scored.score.value for scored in self._scores)
        return round(0.9 * best) if self._task.unit == "%" else float(f"{best - abs(best) / 10:.3g}")

    @cached_property
    def _by_group(self) -> dict[str, list[Scored]]:
        return tables.by_group(self._scores)

    @cached_property
    def _groups_apart(self) -> dict[str, list[Scored]]:
        """Those that aren't simply all the episodes."""
        return {name: scores for name, scores in self._by_group.items() if scores[0].count < self._scores[0].count}

    @cached_property
    def _overviews(self) -> list[Table]:
        """A row for each policy and a column for each budget."""
        first = self._scores[0]
        intervals = "In brackets, 95% intervals. " if first.has_interval else ""
        caption = f"{self._task.title} {_extent(first)}. {intervals}The best without privilege is in bold."
        return self._for_each_part(tables.by_budget, caption)

    @cached_property
    def _tables(self) -> list[Table]:
        first = self._scores[0]
        caption = f"{self._task.title} {_extent(first)}"
        if first.has_interval:
            caption += (
                ", with 95% intervals. "
                "Differences are paired on the same scenes. p is not corrected for the number of comparisons."
            )
        else:
            caption += f". Intervals need {FEWEST_FOR_AN_INTERVAL} different images."
        if any(scored.runs for scored in self._scores):
            caption += " Several seeds are scored by their interquartile mean, and the interval covers them too."
        return self._for_each_part(tables.summary, caption)

    @cached_property
    def _details(self) -> list[Table]:
        """With the paired differences in each further metric too."""
        extent = _extent(self._scores[0])
        further = [Table(tables.summary(self._scores, name), f"{name}, {extent}.") for name in self._metrics[1:]]
        return [*self._tables, *further]

    def _for_each_part(self, rows_of: Callable[[Sequence[Scored], str], list[Row]], caption: str) -> list[Table]:
        """The main table under this caption, one of any further metrics, and one for each group."""
        main, *further = self._metrics
        parts = [Table(rows_of(self._scores, main), caption)]
        if further:
            parts.append(Table(tables.side_by_side(self._scores, further), "Further scores, on the same episodes."))
        for name, scores in self._groups_apart.items():
            parts.append(Table(rows_of(scores, main), f"Only {name}, {_extent(scores[0])}."))
        return parts


def _extent(scored: Scored) -> str:
    scenes, origins = (len(np.unique(scored.outcomes[name])) for name in ("scene", "origin"))
    episodes = f"in {scored.count:,} episodes " if scenes < scored.count else ""
    images = f" from {counted(origins, 'image')}" if origins < scenes else ""
    return f"{episodes}on {counted(scenes, 'scene')}{images}"


def _reach(row: Row) -> str:
    if row["tokens"] is None:
        return "not reached"
    return f"{'at most ' if row['at_smallest_budget'] else ''}{row['tokens']:.0f}"
