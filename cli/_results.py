"""What `tngp fit` does with a fit: it checks its files first, saves it, and says what it found."""

import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..data._destination import prepare
from ..inference import explain
from ..inference._posterior.netcdf import model_output
from ..inference._tables.commands.contrasts import answer, read_questions
from ..plots._report import page_output
from ..plots._table.findings import FitResult
from ..plots._table.pages import fit_page, fit_text
from . import _common as common


def prepare_files(inputs: Sequence[Path | None], out: str, report: str | None, cells: int) -> None:
    model = model_output(out)._replace(least_bytes=2**20 + 8 * cells)
    prepare([model, page_output(report)] if report else [model], inputs)


def save(posterior: Any, out: str, rows: bool, said: Sequence[str] = ()) -> None:
    """If its place fails after all, the fit is kept among the temporary files."""
    try:
        posterior.save(out, rows=rows)
    except (OSError, ValueError) as error:
        spare = Path(tempfile.gettempdir(), f"tngp-{secrets.token_hex(8)}.nc")
        try:
            spare.touch(0o600, exist_ok=False)
            posterior.save(spare, rows=rows)
        except OSError:
            spare.unlink(missing_ok=True)
            raise error from None
        raise OSError(
            f"{str(error).rstrip('.')}. The model was saved to {spare} instead."
        ) from None
    for line in (
        *(note for note in posterior.notes if note not in said),
        f"Likelihood: {posterior.likelihood}.",
        f"Wrote {out}.",
    ):
        common.note(line)


def conclude(
    posterior: Any,
    scored: Sequence[Any],
    contrasts: Sequence[str],
    report: str | None,
    source: str,
    notes: Sequence[str],
) -> None:
    """Write any report, and print the summary."""
    explanation = explain(posterior)
    answers = answer(explanation, read_questions(contrasts, posterior.columns))
    result = FitResult(posterior, explanation, scored, answers)
    if report:
        page_output(report).write(fit_page(result, source, [*notes, *posterior.notes]).encode())
        common.note(f"Wrote {report}.")
    print(fit_text(result), flush=True)
    if result.verdict.needs_action:
        common.note(f"Warning: the fit did not converge. {result.verdict.advice}")
