"""Every flag that the library names in a message exists on a command."""

import re
from pathlib import Path

from click.testing import CliRunner

import nrl_fast
from nrl_fast.cli import main
from nrl_fast.runtime.flags import get_flag


def test_flags_in_messages_exist():
    commands = ["mrnr train", "deepwalk train", "recommender train", "similar", "export", "plot", "evaluate ranking"]
    commands += ["predictor train", "predict"]
    help_text = "".join(CliRunner().invoke(main, [*command.split(), "--help"]).output for command in commands)
    source = "".join(path.read_text(encoding="utf-8") for path in Path(nrl_fast.__file__).parent.rglob("*.py"))
    calls = set(re.findall(r"""get_flag\(['"](\w+)['"](, False)?\)""", source))
    assert len(calls) > 30
    assert {get_flag(name, not negated) for name, negated in calls} <= set(re.findall(r"--?[a-z][a-z-]*", help_text))
