"""The running Python's standard library: modules as nodes, imports as edges, docstrings as text.

Sources are scanned, never imported. One regular expression does it several times as fast as `ast.parse`.
"""

import re
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import scipy.sparse as sp

from nrl_fast.data.labels import Labels
from nrl_fast.data.network import Network
from nrl_fast.runtime.errors import InputError

_EXCLUDED_NAMES = {"test", "tests", "idle_test", "pydoc_data", "__pycache__"}
_MIN_CLASS_SIZE = 5

# Strings and comments are matched so that an import inside one is skipped.
_TOKEN = re.compile(
    r"""
    (?P<docstring>:(?:[ \t]*(?:\#.*)?\n)++[ \t]*[ru]?)?
    (?P<long>\"\"\"(?:[^"\\]++|\\[\s\S]|"(?!""))*+\"\"\"|'''(?:[^'\\]++|\\[\s\S]|'(?!''))*+''')
    | "(?:[^"\\\n]++|\\[\s\S])*+" | '(?:[^'\\\n]++|\\[\s\S])*+' | \#.*
    | \n[ \t]*+(?:lazy[ ]+)?(?:from[ ]+(?P<origin>[\w.]+)[ ]+)?import\b[ ]*(?P<names>\([^)]*\)|(?:[\w., *]|\\\n)+)
    | [^"'\#:\n]++
    """,
    re.VERBOSE,
)


def load_stdlib(root: Path | None = None) -> tuple[Network, Labels]:
    """Return the import graph of the modules under `root`, by default the standard library, and their labels.

    A module's label is its top-level package, if that has at least _MIN_CLASS_SIZE modules. Others are unlabelled.
    """
    root = root or Path(sysconfig.get_path("stdlib"))
    files = dict(sorted(_iter_modules(root, ())))
    if not files:
        raise InputError(f"This Python has no source files in {root}, which the data set stdlib requires.")
    row_by_module = {module: index for index, module in enumerate(files)}
    texts, edges = [], set()
    for module, file in files.items():
        package = module if file.stem == "__init__" else module.rpartition(".")[0]
        docstrings, imports = _scan_source(file.read_text("utf-8", errors="replace"), package)
        texts.append(" ".join(docstrings))
        for name in imports:
            while name and name not in row_by_module:  # `from a import b` names the module a.b or an attribute of a
                name = name.rpartition(".")[0]
            if name:
                edges.add((row_by_module[module], row_by_module[name]))
    endpoints = [source for source, _ in edges], [target for _, target in edges]
    adjacency = sp.csr_array(([1.0] * len(edges), endpoints), shape=(len(row_by_module), len(row_by_module)))
    packages = {module: module.partition(".")[0] for module in files}
    package_sizes = Counter(packages.values())
    label_by_module = {
        module: package for module, package in packages.items() if package_sizes[package] >= _MIN_CLASS_SIZE
    }
    return Network(list(files), adjacency, texts), Labels(list(label_by_module), list(label_by_module.values()))


def _iter_modules(directory: Path, package: tuple[str, ...]) -> Iterator[tuple[str, Path]]:
    """Yield the dotted name and the path of each module under `directory`, which holds `package`."""
    for path in directory.iterdir() if directory.is_dir() else ():
        if (
            path.stem in _EXCLUDED_NAMES
            or not path.stem.isidentifier()
            or not (package or path.stem in sys.stdlib_module_names)
        ):
            continue
        if path.suffix == ".py":
            yield ".".join(package if path.stem == "__init__" else (*package, path.stem)), path
        elif (path / "__init__.py").is_file():
            yield from _iter_modules(path, (*package, path.name))


def _scan_source(source: str, package: str) -> tuple[list[str], list[str]]:
    """Return the docstrings in `source` and the absolute names that it imports, resolved against `package`."""
    docstrings, imports = [], []
    prefixed_source = ":\n" + source  # the prefix makes a module docstring match like that of an indented block
    for starts_block, string, origin, names in filter(any, _TOKEN.findall(prefixed_source)):
        if starts_block:
            docstrings.append(string[3:-3].strip())
        if origin.startswith("."):
            levels = len(origin) - len(origin.lstrip("."))
            origin = ".".join(filter(None, [package.rsplit(".", levels - 1)[0], origin.lstrip(".")]))
        for clause in re.sub(r"#.*|[()\\]", "", names).split(","):
            imports += [f"{origin}.{name}".lstrip(".") for name in clause.split()[:1]]
    return docstrings, imports
