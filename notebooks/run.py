"""Execute the notebooks. An error in any cell fails the run."""

import argparse
from pathlib import Path

import nbformat
from nbclient import NotebookClient

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="By default, all of them.")
    parser.add_argument("--write", action="store_true", help="Store the fresh outputs.")
    arguments = parser.parse_args()
    for path in arguments.paths or sorted(Path(__file__).parent.glob("*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        NotebookClient(notebook, timeout=900, record_timing=False).execute()
        if arguments.write:
            nbformat.write(notebook, path)
        print(f"{path.name} ran", flush=True)
