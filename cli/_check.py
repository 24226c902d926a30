"""`tngp check`."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from . import _common as common
from ._common import Architecture, Boundary


class Features(enum.StrEnum):
    PAPER = "paper"
    LINEAR = "linear"


def check(
    model: Annotated[Architecture, typer.Option(help="The architecture.")] = Architecture.PURE,
    boundary: Annotated[
        Boundary | None, typer.Option(help="By default periodic for a pure MPS, and else open.")
    ] = None,
    sites: Annotated[int, typer.Option(min=1, help="The number of sites.")] = 5,
    widths: Annotated[
        str | None, typer.Option(help="Such as 2,8,32. The default suits the model.")
    ] = None,
    samples: Annotated[int, typer.Option(min=200, help="Prior draws at each width.")] = 4000,
    tolerance: Annotated[
        float, typer.Option(min=1e-9, help="The excess kurtosis that counts as wide enough.")
    ] = 0.1,
    out: Annotated[Path | None, typer.Option(help="A folder for a report with figures.")] = None,
    seed: common.Seed = 0,
    phys_dim: common.PhysDim = None,
    num_hidden: common.NumHidden = None,
    residual: common.Residual = False,
    features: Annotated[
        Features, typer.Option(help="paper is (t, 1 - t), and linear is (1, t / sqrt(sites)).")
    ] = Features.PAPER,
) -> None:
    """Test a network's prior against its limit GP, and say how wide is wide enough."""
    with common.reporting():
        is_pure = model == Architecture.PURE
        ends = model.choose_boundary(boundary, Boundary.PERIODIC if is_pure else Boundary.OPEN)
        needs_cores = ends == Boundary.PERIODIC or residual  # Wide ones are slow to draw.
        usual = "2,4,8,16,32" if needs_cores else "2,8,32,128,512,2048"
        chosen = common.parse_widths(usual if widths is None else widths)

        import numpy as np

        from ..data._destination import prepare
        from ..inference import check_limit
        from ..inference._limit.study import Architecture as Named
        from ..inference._limit.study import describe_network
        from ..models import PolynomialFeatures, minimum_width
        from ..models._checks import NoFormula
        from ..plots import _pages, _text
        from ..plots._report import page_output

        fixed = common.fixed_widths(phys_dim=phys_dim, num_hidden=num_hidden)
        x = np.linspace(0, 1, 9)
        own = {}
        if features == Features.LINEAR:
            if model == Architecture.NEURAL_KERNEL:
                raise ValueError(
                    "--features does not apply to a neural kernel, which makes its own."
                )
            x = x / np.sqrt(sites)
            own = {"feature_map": PolynomialFeatures(1)}
        network = Named(str(model), ends, fixed, residual).build(sites, **own)
        try:
            width = minimum_width(network, x, tolerance, fixed=fixed)
            advice = f"The excess kurtosis is at most {tolerance:g} from width {width:,}."
        except NoFormula as reason:
            advice = f"No exact width can be given. {reason}"
        if out is not None:
            prepare([page_output(out / "report.html")])
        common.note(f"Drawing {samples:,} functions at each of {len(chosen)} widths.")
        result = check_limit(network, x, chosen, fixed=fixed, num_samples=samples, seed=seed)
        if out is not None:
            setting = (
                f"{describe_network(network)}, with {features} features, at {len(x)} evenly "
                f"spaced inputs from 0 to {x[-1]:.3g}. {advice}"
            )
            page_output(out / "report.html").write(_pages.limit_page(result, setting).encode())
            common.note(f"Wrote {out / 'report.html'}.")
        common.print_table(_text.limit_table(result))
        print(f"\n{result.verdict()} {advice}", flush=True)
