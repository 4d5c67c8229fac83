"""Run the `python` and `sh` blocks of the tutorial and the guides. A `text` block may follow with its output.

    uv run python tests/manual.py [PAGE ...]

rewrites those `text` blocks, and the images that the pages create, with today's output.
"""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from click.testing import CliRunner

from nrl_fast.cli import main

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"
PAGES = [DOCS_DIRECTORY / "tutorial.md", *sorted(DOCS_DIRECTORY.glob("guides/*.md"))]
BLOCK = re.compile(
    r"(?P<source>```(?P<language>python|sh)\n(?P<code>.*?)```\n)(?:\n```text\n(?P<output>.*?)```\n)?", re.S
)
COMPILATION_MESSAGE = re.compile(r"Compiling kernels.*\n")  # only a first run prints it


class BlockResult(NamedTuple):
    source: str  # with its fences
    shown_output: str | None  # None if no `text` block follows
    actual_output: str


def run_command(command_line):
    """Return the standard output and error of `command_line`. `nrl-fast` runs in this process."""
    program, *arguments = shlex.split(command_line, comments=True)
    if program != "nrl-fast":
        return subprocess.check_output([program, *arguments], text=True, encoding="utf-8").removeprefix("\ufeff")
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{command_line}\n{result.output}"
    return COMPILATION_MESSAGE.sub("", result.output)


def run_page(page, variables):
    """Yield a `BlockResult` for each block of `page`. The `python` blocks share the dictionary `variables`."""
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        with redirect_stdout(StringIO()) as output:
            if block["language"] == "python":
                exec(compile(block["code"], page, "exec"), variables)
            else:
                output.writelines(map(run_command, block["code"].replace("\\\n", "").splitlines()))
        yield BlockResult(block["source"], block["output"], re.sub(r" +\n", "\n", output.getvalue()))


def update_page(page):
    with TemporaryDirectory() as directory, chdir(directory):
        results = list(run_page(page, {}))
        content = page.read_text(encoding="utf-8")
        for image in re.findall(r"!\[.*\]\((.*)\)", content):
            shutil.copyfile(image, page.parent / image)
    blocks = (source if shown is None else f"{source}\n```text\n{actual}```\n" for source, shown, actual in results)
    page.write_text(BLOCK.sub(lambda _: next(blocks), content), encoding="utf-8")


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        update_page(page)
