"""`tngp fit` on rows that stay in their shards."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..data._table.columns import Dataset
from ..data._table.files import is_parquet, require
from ..inference._runtime.checkpoint import Checkpoint
from ..inference._samplers.runner import Execution
from ..inference._samplers.shards.survey import Survey, split
from ..inference._tables.commands.contrasts import read_questions
from ..inference._tables.commands.new_rows import read_test, score_test
from ..inference._tables.preparation.groups import describe_with_groups
from ..inference._tables.scores.splits import ruling_columns
from ..inference._tables.scores.validation import with_groups_of
from ..inference._tables.shards import fit as sharded
from ..inference._tables.shards.validation import score_warm_up, validate_by
from . import _common as common
from ._results import conclude, prepare_files, save


def find_shards(data: Path, scheduler: str | None, ignore: Sequence[str]) -> Dataset | None:
    """The files, if the rows are to stay in them: on a given cluster, or for their size."""
    if not is_parquet(data) or not data.exists():
        return None
    require("pyarrow", "parquet", data)
    from ..data._table.dataset import find_dataset
    from ..inference._tables.commands.folders import needs_shards

    dataset = find_dataset(data)
    is_asked = scheduler == common.LOCAL or (scheduler and data.is_dir())
    return dataset if is_asked or needs_shards(dataset, len(set(ignore))) else None


def fit_shards(
    dataset: Dataset,
    reader: Any,
    settings: Any,
    scheduler: str | None,
    seed: int,
    holdout: float,
    contrasts: Sequence[str],
    test: Path | None,
    out: str,
    report: str | None,
) -> None:
    sharded.check(settings)
    prepare_files([*(part.path for part in dataset.parts), test], out, report, 0)
    checkpoint = Checkpoint(f"{out}.checkpoint")
    checkpoint.prepare()
    if Path(f"{out}.checkpoint").exists():
        common.note(f"Found {checkpoint.path}. After the search, the fit goes on from there.")
    if scheduler is None:
        common.note("The rows are too many for one table, so a local cluster holds them.")
    target = reader.target
    scored = []
    with common.cluster(scheduler or common.LOCAL) as executor:
        parts = reader.shards(dataset, executor)
        execution = Execution(seed, True, executor)
        survey = Survey.of(parts, sharded.SURVEYED, seed)
        x, y, _ = split(survey.rows)
        columns = describe_with_groups(x, settings.group_columns, needs_chain=True)[0]
        read_questions(contrasts, columns)
        how = (settings.likelihood, reader.reading, reader.recorded)
        tested = test and read_test(test, columns, y, target, *how)
        share = 0.0 if test or reader.by else holdout
        ruling = [column.name for column in ruling_columns(x, columns)] if share else []
        if by := reader.by or next(iter(ruling), None):
            common.note(f"Scoring a trial fit that leaves rows out by {by!r}.")
            trial = with_groups_of(settings, columns)
            scored.append(validate_by(parts, survey, by, holdout, trial, execution, target))
        fitted = sharded.fit_shards(
            parts, settings, execution, target, share, checkpoint.path, survey
        )
    save(fitted.posterior, out, rows=False)
    checkpoint.remove()
    if tested:
        scored.append(score_test(fitted.with_sample, *tested))
    scored += score_warm_up(fitted, "random rows" if scored else "held-out rows")
    conclude(fitted.posterior, scored, contrasts, report, dataset.path.name, [])
