"""`tngp fit` on rows that stay in their shards."""

from pathlib import Path
from typing import Any

from ..data._table.files import is_parquet, require
from ..inference._runtime.checkpoint import Checkpoint
from ..inference._samplers.runner import Execution
from ..inference._tables import sharded
from ..inference._tables.commands.new_rows import score_test
from ..inference._tables.scores.validation import score_trial
from . import _common as common
from ._results import conclude, prepare_files, save


def first_part(data: Path, scheduler: str | None) -> Any:
    """The first shard, if the rows are to stay in shards: on a given cluster, or for their size."""
    if not is_parquet(data) or not data.exists():
        return None
    require("pyarrow", "parquet", data)
    from ..inference._tables.commands import folders

    is_asked = scheduler == common.LOCAL or (scheduler and data.is_dir())
    return folders.first_part(data) if is_asked or folders.needs_shards(data) else None


def fit_shards(
    data: Path,
    first: Any,
    reading: Any,
    recorded: Any,
    settings: Any,
    scheduler: str | None,
    seed: int,
    holdout: float,
    tested: Any,
    out: str,
    report: str | None,
    test: Path | None,
) -> None:
    from ..data._table.parquet import files_of
    from ..inference._tables.commands.folders import training_shards

    sharded.check(settings)
    prepare_files([*files_of(data), test], out, report, 0)
    checkpoint = Checkpoint(f"{out}.checkpoint")
    if Path(f"{out}.checkpoint").exists():
        common.note(f"Found {checkpoint.path}. After the search, the fit goes on from there.")
    if scheduler is None:
        common.note("The rows are too many for one table, so a local cluster holds them.")
    with common.cluster(scheduler or common.LOCAL) as executor:
        parts = training_shards(data, first, reading, recorded, executor)
        execution = Execution(seed, True, executor)
        holdout = 0 if tested else holdout
        fitted = sharded.fit_shards(
            parts, settings, execution, first.target, holdout, checkpoint.path
        )
    save(fitted.posterior, out, rows=False)
    checkpoint.remove()
    held = score_test(fitted.with_sample, *tested) if tested else score_trial(fitted)
    scored = "test rows" if tested else "held-out rows"
    conclude(fitted.posterior, held, scored, not tested, report, data.name, [])
