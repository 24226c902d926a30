"""Execute the notebooks. An error in any cell fails the run."""

import argparse
import functools
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def tidy(notebook):
    """Drop tqdm's advice on widgets, and the install folder from other warnings."""
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [o for o in cell.outputs if "TqdmWarning" not in o.get("text", "")]
            for output in cell.outputs:
                if output.get("name") == "stderr":
                    output.text = re.sub(r"\S*site-packages/", "", output.text)


def run(path, write):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=900, record_timing=False).execute()
    if write:
        tidy(notebook)
        nbformat.write(notebook, path)
    print(f"{path.name} ran", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="By default, all of them.")
    parser.add_argument("--write", action="store_true", help="Store the fresh outputs.")
    arguments = parser.parse_args()
    paths = arguments.paths or sorted(Path(__file__).parent.glob("*.ipynb"))
    with ProcessPoolExecutor(2) as pool:  # Much of a notebook's time is compilation, on one core.
        list(pool.map(functools.partial(run, write=arguments.write), paths))
