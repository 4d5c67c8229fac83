"""`python -m nrl_fast` is the `nrl-fast` command."""

from nrl_fast.cli import main

main(prog_name="nrl-fast")
