"""One virtual environment per peer, created with uv. `python benchmarks/venvs.py` creates them all in advance."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from nrl_fast.benchmarking.timing import MeasurementError

ENVIRONMENTS_DIRECTORY = Path(__file__).resolve().parent / "environments"

# The arguments of each `uv pip install` call. The first requirement is the peer package.
INSTALL_ARGUMENTS = {
    "gensim": [["gensim==4.4.0"]],
    "grape": [["ensmallen==0.8.100", "pandas"]],
    "pecanpy": [["pecanpy==2.0.9", "numpy<2"]],
    "fastnode2vec": [["fastnode2vec==0.0.7"]],
    "pycleora": [["pycleora==3.2.1", "scipy", "scikit-learn"]],
    "karateclub": [
        ["karateclub==1.3.3", "--no-deps"],  # its pins are too old to build
        ["gensim", "networkx", "scikit-learn", "pandas", "tqdm", "python-louvain", "pygsp", "six", "Levenshtein"],
    ],
    "pyg": [["torch-geometric==2.8.1", "torch==2.13.0", "scipy"]],
    "biggraph": [["torchbiggraph==1.0.0", "torch==2.13.0", "setuptools<80"]],
    "implicit": [["implicit==0.7.3"]],
    "pandas": [["pandas==3.1.2", "pyarrow"]],
}
# gensim has no build for our Python, and GRAPE and pycleora crash on it. The rest run on ours.
PEERS_PYTHON, ON_OUR_PYTHON = "3.11", {"implicit", "pandas"}


@cache
def ensure_interpreter(name: str) -> Path:
    """Return the interpreter of environment `name`, creating the environment if missing, incomplete or outdated."""
    interpreter = sys.executable if name in ON_OUR_PYTHON else PEERS_PYTHON
    directory, expected_spec = ENVIRONMENTS_DIRECTORY / name, json.dumps([interpreter, INSTALL_ARGUMENTS[name]])
    python, spec_path = directory / "bin" / "python", directory / "installed.json"
    if not (python.exists() and spec_path.exists() and spec_path.read_text() == expected_spec):
        print(f"Making the environment of {name}", file=sys.stderr)
        _run_uv("venv", "--clear", "--python", interpreter, directory)
        # uv ignores PIP_FIND_LINKS, which may point to a directory with a CPU build of PyTorch.
        links = [f"--find-links={location}" for location in os.environ.get("PIP_FIND_LINKS", "").split()]
        for packages in INSTALL_ARGUMENTS[name]:
            _run_uv("pip", "install", "--compile-bytecode", "--python", python, *links, *packages)
        spec_path.write_text(expected_spec)
    return python


@cache
def list_packages(name: str) -> dict[str, str]:
    packages = json.loads(_run_uv("pip", "list", "--format=json", "--python", ensure_interpreter(name)))
    return {package["name"]: package["version"] for package in packages}


def get_release(name: str) -> str:
    return INSTALL_ARGUMENTS[name][0][0].replace("==", " ")


def _run_uv(*arguments: str | Path) -> str:
    if not shutil.which("uv"):
        raise MeasurementError("its environment needs uv, which is not installed")
    process = subprocess.run(["uv", *arguments], capture_output=True, text=True)
    if process.returncode:
        raise MeasurementError(f"its environment could not be made: {' '.join(process.stderr.split())[-300:]}")
    return process.stdout


if __name__ == "__main__":
    for environment in INSTALL_ARGUMENTS:
        try:
            print(f"{get_release(environment)}: {ensure_interpreter(environment)}")
        except MeasurementError as failure:
            print(f"{get_release(environment)}: {failure}")
