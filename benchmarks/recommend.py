"""Compare the recommender with implicit's ALS on generated users: time to train and recommend for all, and recall.

python benchmarks/recommend.py --users 200000 --threads 2

With --relations, the processor time and peak memory of training on 2, 8 and 40 relations, and on a file of triples:

python benchmarks/recommend.py --relations --triples train.txt --relation P106
"""

import argparse
import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scipy.sparse as sp

K = 20
ALS_PARAMS = {"factors": 100, "alpha": 10, "regularization": 50}  # implicit's defaults have a much lower recall
SINGLE_LIST_COUNT = 300
RELATION_COUNTS = (2, 8, 40)
NODE_COUNT, COMMUNITY_COUNT = 5000, 50
TOTAL_EDGES, EDGES_PER_RELATION = 200_000, 10_000


def prepare_nrl_fast(edges, threads):
    """Return functions that fit, recommend for all users, recommend for one, and convert lists to item indices."""
    from nrl_fast.io.networks.read import read_network
    from nrl_fast.models.recommender.estimator import Recommender

    Recommender(n_jobs=1).fit(edges[:300], bipartite=True).recommend(0)  # compiles the kernels
    network, model = read_network(edges, bipartite=True), Recommender(random_state=0, n_jobs=threads)

    def to_item_indices(table):
        encoded = table["neighbour"].combine_chunks().dictionary_encode()
        items = np.array([node.removeprefix("target:") for node in encoded.dictionary.to_pylist()], np.int32)
        return items[encoded.indices.to_numpy()].reshape(-1, K)

    def recommend_all():
        return model.recommend_all(K).read_all()

    return lambda: model.fit(network), recommend_all, lambda user: model.recommend(user, K), to_item_indices


def prepare_implicit(edges, threads):
    """Return the functions of `prepare_nrl_fast` for implicit's ALS."""
    from implicit.als import AlternatingLeastSquares

    edges, model = sp.csr_matrix(edges), AlternatingLeastSquares(**ALS_PARAMS, random_state=0, num_threads=threads)

    def recommend_for_users(users):
        return model.recommend(users, edges if np.ndim(users) else edges[users], N=K)[0]

    def fit():
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1, "blas"):  # as implicit recommends; its `recommend` still uses all threads
            model.fit(edges, show_progress=False)

    return fit, lambda: recommend_for_users(np.arange(edges.shape[0])), recommend_for_users, np.asarray


def measure_package(package, directory, threads):
    """Time `package` in this process, from its graph in memory, and write the results to `directory`."""
    prepare = {"nrl-fast": prepare_nrl_fast, "implicit": prepare_implicit}[package]
    fit, recommend_all, recommend_one, to_item_indices = prepare(sp.load_npz(directory / "train.npz"), threads)
    times = [time.perf_counter()]
    fit()
    times.append(time.perf_counter())
    lists = recommend_all()
    times.append(time.perf_counter())
    for user in range(SINGLE_LIST_COUNT):
        recommend_one(user)
        times.append(time.perf_counter())
    np.save(directory / "lists.npy", to_item_indices(lists))
    (directory / "seconds.json").write_text(json.dumps(np.diff(times).tolist()))


def compare_packages(user_count, threads, directory):
    from venvs import ensure_interpreter, get_release

    from nrl_fast.benchmarking.timing import time_command
    from nrl_fast.evaluation.ranking import compute_ranking_metrics
    from nrl_fast.evaluation.synthetic import planted_tastes
    from nrl_fast.evaluation.tables import format_markdown_table, format_significant

    rng = np.random.default_rng(0)
    edges = planted_tastes(user_count, rng)
    test = edges.copy()
    test.data *= rng.random(test.nnz) < 0.2
    test.eliminate_zeros()
    sp.save_npz(directory / "train.npz", edges - test, compressed=False)
    test_users, rows, totals = np.flatnonzero(np.diff(test.indptr)), [], []
    for package, python in (("nrl-fast", sys.executable), ("implicit", ensure_interpreter("implicit"))):
        command = [python, __file__, "--threads", str(threads), "--measure", package, directory]
        usage = time_command(
            command, extra_environment=dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
        )
        fit_seconds, recommend_seconds, *single_seconds = json.loads((directory / "seconds.json").read_text())
        scores = compute_ranking_metrics(np.load(directory / "lists.npy")[test_users], test, test_users)
        # nrl-fast's first call also builds the id index
        single_milliseconds = 1000 * np.mean(single_seconds), 1000 * np.median(single_seconds)
        values = (
            fit_seconds,
            recommend_seconds,
            fit_seconds + recommend_seconds,
            *single_milliseconds,
            usage["peak_mb"],
            *scores.values(),
        )
        rows.append([get_release(package) if package == "implicit" else package, *map(format_significant, values)])
        totals.append(fit_seconds + recommend_seconds)
    header = ["", "Train, s", "All lists, s", "Both, s", "One list, mean ms", "Median ms"]
    header += ["Peak MB", f"Recall@{K}", f"NDCG@{K}"]
    print(f"{user_count:,} users, {edges.nnz - test.nnz:,} training edges, threads: {threads}\n")
    print(format_markdown_table(header, rows))
    print(f"\nnrl-fast takes {totals[0] / totals[1]:.2f} of implicit's time.")


def write_triples(path, relation_count, edges_per_relation):
    """Write directed triples. Relation r links each community to the r-th next one, and a fifth of it is noise."""
    rng = np.random.default_rng(0)
    relations = np.repeat(np.arange(relation_count), edges_per_relation)
    sources, targets = rng.integers(NODE_COUNT, size=(2, len(relations)))
    planted = targets - targets % COMMUNITY_COUNT + (sources + relations) % COMMUNITY_COUNT
    targets = np.where(rng.random(len(relations)) < 0.8, planted, targets)
    np.savetxt(path, np.column_stack([sources, relations, targets]), "n%d\tr%d\tn%d")


def measure_training(triples, relation, report_path, threads):
    """Time one fit in this process, after a warm-up fit that compiles the kernels, and write `report_path`."""
    from nrl_fast import Network, Recommender

    columns = {"source_column": 1, "relation_column": 2, "target_column": 3}
    network = Network.read(triples, directed=True, header=False, **columns)
    model = Recommender(relation=relation, random_state=0, n_jobs=threads)
    predicted = next(each.edges for each in network.relations if each.name == relation)
    model.fit(network.subset(np.unique([predicted.row[:20], predicted.col[:20]])))
    start = time.process_time()
    model.fit(network)
    report = {
        "Relations": len(network.relations),
        "Edges": sum(each.edges.nnz for each in network.relations),
        "Signals": len(model._engine.ranker.linear_weights),
        "Processor s": round(time.process_time() - start, 1),
        "Estimate MB": round(model._estimate_peak_bytes(network) / 1e6),
    }
    Path(report_path).write_text(json.dumps(report))


def compare_relation_counts(triples, relation, threads, directory):
    from nrl_fast.benchmarking.timing import time_command
    from nrl_fast.evaluation.tables import format_markdown_table

    cases = []
    for label in ("Total fixed", "Fixed per relation"):
        for count in RELATION_COUNTS:
            path = directory / f"{len(cases)}.tsv"
            write_triples(path, count, TOTAL_EDGES // count if label == "Total fixed" else EDGES_PER_RELATION)
            cases.append((label, path, "r0"))
    cases += [(str(triples), triples, relation)] if triples else []
    rows, report_path = [], directory / "report.json"
    for label, path, name in cases:
        command = [sys.executable, __file__, "--threads", str(threads), "--measure-training", path, name, report_path]
        peak = round(time_command(command)["peak_mb"])
        report = json.loads(report_path.read_text()) | {"Peak MB": peak}
        rows.append([label, *(f"{value:,}" for value in report.values())])
    print(format_markdown_table(["Network", *report], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--users", type=int, default=200_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--relations", action="store_true", help="measure the growth with the number of relations")
    parser.add_argument("--triples", type=Path, help="with --relations, also a file of head, relation and tail")
    parser.add_argument("--relation", help="the relation of --triples to predict")
    parser.add_argument("--measure-training", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if bool(arguments.triples) != bool(arguments.relation) or (arguments.triples and not arguments.relations):
        parser.error("--triples and --relation go together, and need --relations")
    if arguments.measure:
        measure_package(arguments.measure[0], Path(arguments.measure[1]), arguments.threads)
    elif arguments.measure_training:
        measure_training(*arguments.measure_training, arguments.threads)
    else:
        with TemporaryDirectory() as directory:
            if arguments.relations:
                compare_relation_counts(arguments.triples, arguments.relation, arguments.threads, Path(directory))
            else:
                compare_packages(arguments.users, arguments.threads, Path(directory))
