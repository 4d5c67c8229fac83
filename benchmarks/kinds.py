"""Time and memory for 3 node types in 4 relations, compared with the same edges merged into one relation.

python benchmarks/kinds.py 1000000
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from nrl_fast import Embedding
from nrl_fast.benchmarking.timing import NRL_FAST, time_command
from nrl_fast.evaluation.classify import classify
from nrl_fast.evaluation.synthetic import build_input_arguments, write_planted_typed_network
from nrl_fast.evaluation.tables import format_markdown_table
from nrl_fast.io.networks.labels import read_labels


def compare_typed_and_merged(node_count: int, directory: Path) -> str:
    typed_directory, merged_directory, vectors = directory / "kinds", directory / "merged", directory / "vectors.npy"
    write_planted_typed_network(typed_directory, merged_directory, node_count)
    labels, rows = read_labels(merged_directory / "labels.tsv"), []
    for method in ("mrnr", "danrl"):
        time_command([*NRL_FAST, method, "train", "--dataset", "stdlib", "-o", vectors])  # compiles the kernels
        for name, files in (
            ("Merged", build_input_arguments(merged_directory)),
            ("With kinds", [typed_directory / "network.toml"]),
        ):
            run = time_command([*NRL_FAST, method, "train", *files, "-o", vectors, "--seed", "0"])
            (accuracy,) = classify(Embedding.load(vectors), labels, shares=[10], repeats=1).accuracy[10]
            rows.append([method.upper(), name, f"{run['seconds']:.1f}", f"{run['peak_mb']:,.0f}", f"{accuracy:.1f}"])
    return format_markdown_table(["Method", "Input", "Seconds", "Peak MB", "Accuracy"], rows, left_column_count=2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nodes", type=int)
    with TemporaryDirectory() as scratch_directory:
        print(compare_typed_and_merged(parser.parse_args().nodes, Path(scratch_directory)))
