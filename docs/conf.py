"""Sphinx's settings, for `make docs`.

The source folder is the repository's root, so a relative link means the same here and on a forge.
The pages hold no Sphinx markup: the sidebar and the reference are added as they are read.
"""

import importlib
import inspect
import re

from sphinx.application import Sphinx

project = "tngp"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]
exclude_patterns = [".*", "build"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "tngp"
html_show_copyright = False
html_copy_source = False

myst_heading_anchors = 3
default_role = "literal"  # Docstrings put code between single backticks.
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]  # It keeps the _ of `posterior_`.

MEMBERS = {
    "Network": (
        "widths linear scales weights linear_block covariance latent apply limit_kernel with_width"
    ),
    "Likelihood": "distribution",
    "LinearBlock": "size apply adjoint design gram scaled",
    "Weight": "size",
    "Posterior": (
        "predict sample mean_function noise_std weights cores features bond_spectra to_arviz save"
    ),
    "Prediction": "mean std observation_std probabilities interval quantile cdf log_density",
    "Diagnostics": "converged problems",
    "LimitCheck": "passed verdict",
    "ComparedFit": "width method posterior converged divergences seconds",
    "Comparison": (
        "gp fits x_test y_test best_width supported_widths gp_is_approximate slope summary verdict"
    ),
    "Explanation": "baseline shapley contrast ranking notes summary",
    "MPSRegressor": "fit predict score save load",
    "MPSClassifier": "fit predict predict_proba save load",
}
"""The members that are promised to users. The others serve the library's own modules."""

RESULTS = {
    *("Posterior", "Prediction", "LimitCheck", "WidthCheck"),
    *("Comparison", "ComparedFit", "Explanation"),
}
"""Only the library builds these, so their constructors are not shown."""


def list_pages(readme: str) -> str:
    """The sidebar: a group for each table of pages under the README's heading "Manual"."""
    groups = readme.partition("\n## Manual\n")[2].split("\n\n")
    trees = []
    for group in groups:
        if pages := re.findall(r"^\| \[(.+?)\]\((.+?)\.md\)", group, re.MULTILINE):
            caption = group.split("|")[1].strip()
            entries = "\n".join(f"{title} <{path}>" for title, path in pages)
            trees.append(f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n")
    return "".join(trees)


def describe_name(name: str, value: object) -> str:
    """The directive that documents one public name."""
    if inspect.isfunction(value):
        return f".. autofunction:: {name}"
    if not inspect.isclass(value):
        return f".. data:: {name}"
    lines = [f".. autoclass:: {name}{'()' if name in RESULTS else ''}"]
    if name in MEMBERS:
        lines.append(f"   :members: {', '.join(MEMBERS[name].split())}")
        lines.append("   :undoc-members:")
    return "\n".join(lines)


def describe_module(marker: re.Match[str]) -> str:
    module = importlib.import_module(marker[1])
    names = [describe_name(name, getattr(module, name)) for name in module.__all__]
    directives = "\n\n".join([f".. module:: {module.__name__}", *names])
    return f"```{{eval-rst}}\n{directives}\n```"


def complete_page(app: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        source[0] += list_pages(source[0])
    source[0] = re.sub(r"<!-- __all__ of (\S+) -->", describe_module, source[0])


def setup(app: Sphinx) -> None:
    app.connect("source-read", complete_page)
