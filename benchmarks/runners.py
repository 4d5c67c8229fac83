"""Run one contender inside its own environment: `runners.py RUNNER SETTINGS WARM_UP_FILES FILES OUT.npy`.

RUNNER selects the function `run_RUNNER`. It takes a dictionary of input paths, and returns vectors in the row order of
the adjacency matrix. Only the `with timer` block is timed: from the package's in-memory graph to its vectors.
"""

import json
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

THREADS = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))
DIMENSION, WALKS_PER_NODE, WALK_LENGTH, WINDOW, NEGATIVE_COUNT = 100, 10, 40, 5, 5


class Timer:
    seconds = 0.0

    def __enter__(self):
        self.seconds -= time.perf_counter()

    def __exit__(self, *_):
        self.seconds += time.perf_counter()


def reorder_by_node_index(node_names, vectors, files):
    """Return `vectors` with row i moved to row `int(node_names[i])`. Nodes that the package omitted get zeros."""
    ordered = np.zeros((files["nodes"], vectors.shape[1]), np.float32)
    ordered[np.array(list(node_names), int)] = vectors
    return ordered


def load_matrix(path):
    import scipy.sparse

    return scipy.sparse.load_npz(path)


def run_nrl_fast(files, timer, method, **parameters):
    from nrl_fast import Network
    from nrl_fast.models.methods import get_method_class

    network = Network.read(files["edges"], **files["attributes"])
    model = get_method_class(method)(**parameters, random_state=files["seed"], n_jobs=THREADS)
    with timer:
        return model.fit_transform(network)


def run_smoothed_tf_idf(files, timer):
    from nrl_fast import Network
    from nrl_fast.benchmarking.baselines import embed_smoothed_tf_idf

    network = Network.read(files["edges"], **files["attributes"])
    with timer:
        return embed_smoothed_tf_idf(network, random_state=files["seed"], n_jobs=THREADS)


def run_nrl_fast_reading(files, timer):
    from nrl_fast import Network

    with timer:
        Network.read(files["edges"], n_jobs=THREADS)


def run_pandas_reading(files, timer):
    import pandas

    with timer:
        edges = pandas.read_csv(files["edges"], sep="\t", dtype=str)
        pandas.factorize(pandas.concat([edges.iloc[:, 0], edges.iloc[:, 1]]))


def run_gensim(files, timer, **settings):
    """Time only `train`, in its fastest mode (`corpus_file`), on walks that are already on disk."""
    from gensim.models import Word2Vec

    model_options = {"vector_size": DIMENSION, "window": WINDOW, "negative": NEGATIVE_COUNT}
    model = Word2Vec(**model_options, **settings, sample=0, min_count=1, workers=THREADS, seed=files["seed"])
    model.build_vocab(corpus_file=files["walks"])
    with timer:
        model.train(corpus_file=files["walks"], total_words=model.corpus_total_words, epochs=1)
    return reorder_by_node_index(model.wv.index_to_key, model.wv.vectors, files)


def load_grape_graph(files):
    from ensmallen import Graph

    return Graph.from_csv(
        directed=False,
        edge_path=files["pairs"],
        edge_list_separator="\t",
        edge_list_header=False,
        sources_column_number=0,
        destinations_column_number=1,
        verbose=False,
    )


def run_grape(files, timer, model, **settings):
    from ensmallen import models

    graph = load_grape_graph(files)
    model_options = {"embedding_size": DIMENSION, "window_size": WINDOW, "number_of_negative_samples": NEGATIVE_COUNT}
    walk_options = {
        "iterations": WALKS_PER_NODE,
        "walk_length": WALK_LENGTH,
        "epochs": 1,
        "random_state": files["seed"],
    }
    with timer:
        central, _ = getattr(models, model)(**model_options, **walk_options, **settings, verbose=False).fit_transform(
            graph
        )
    return reorder_by_node_index(graph.get_node_names(), central, files)


def run_grape_line(files, timer, **settings):
    """Concatenate the L2-normalised first-order and second-order embeddings, as in the LINE paper."""
    from ensmallen import models

    graph, embeddings = load_grape_graph(files), []
    with timer:
        for model in (models.FirstOrderLINE, models.SecondOrderLINE):
            fitted = model(embedding_size=DIMENSION // 2, random_state=files["seed"], verbose=False, **settings)
            tables = fitted.fit_transform(graph)
            # The second-order model also returns context vectors.
            embedding = tables if isinstance(tables, np.ndarray) else tables[0]
            embeddings.append(embedding / np.linalg.norm(embedding, axis=1, keepdims=True))
    return reorder_by_node_index(graph.get_node_names(), np.hstack(embeddings), files)


def run_pecanpy(files, timer):
    from pecanpy.pecanpy import FirstOrderUnweighted

    graph = FirstOrderUnweighted(workers=THREADS, random_state=files["seed"])
    graph.read_edg(files["pairs"], weighted=False, directed=False)
    with timer:
        vectors = graph.embed(dim=DIMENSION, num_walks=WALKS_PER_NODE, walk_length=WALK_LENGTH, window_size=WINDOW)
    # PecanPy recompiles its walk function on every call, even after a warm-up, so time that and subtract it.
    with (compile_timer := Timer()):
        graph.simulate_walks(num_walks=1, walk_length=1)
    timer.seconds -= compile_timer.seconds
    return reorder_by_node_index(graph.nodes, vectors, files)


def run_fastnode2vec(files, timer):
    from fastnode2vec import Graph, Node2Vec

    pairs = [line.split() for line in Path(files["pairs"]).read_text().splitlines()]
    graph = Graph(pairs, directed=False, weighted=False, verbose=False)
    with timer:
        model = Node2Vec(graph, dim=DIMENSION, walk_length=WALK_LENGTH, window=WINDOW, workers=THREADS)
        model.train(epochs=WALKS_PER_NODE, verbose=False)
    return reorder_by_node_index(model.wv.index_to_key, model.wv.vectors, files)


def run_pycleora(files, timer, **settings):
    """With text, initialise from the SVD of the TF-IDF matrix, which is included in the time."""
    from pycleora import SparseMatrix, embed
    from scipy.sparse.linalg import svds

    pairs = Path(files["pairs"]).read_text().replace("\t", " ").splitlines()
    graph = SparseMatrix.from_iterator(iter(pairs), "complex::reflexive::node")
    with timer:
        if "tf_idf" in files:
            left_vectors, singular_values, _ = svds(load_matrix(files["tf_idf"]), DIMENSION, random_state=files["seed"])
            settings["initial_embeddings"] = np.float32(left_vectors * singular_values)[np.array(graph.entity_ids, int)]
        vectors = embed(graph, feature_dim=DIMENSION, seed=files["seed"], num_workers=THREADS, **settings)
    return reorder_by_node_index(graph.entity_ids, vectors, files)


def run_karateclub(files, timer, model, **settings):
    import karateclub
    import networkx

    inputs = [networkx.from_scipy_sparse_array(load_matrix(files["adjacency"]))]
    if "tf_idf" in files:
        inputs.append(load_matrix(files["tf_idf"]).tocoo())
    estimator = getattr(karateclub, model)(**settings, **({"workers": THREADS} if model == "ASNE" else {}))
    with timer:
        estimator.fit(*inputs)
        return estimator.get_embedding()


def run_pyg(files, timer, model, hidden, out, epochs):
    import torch
    from torch_geometric import nn

    torch.set_num_threads(THREADS)
    torch.manual_seed(files["seed"])
    edges = torch.from_numpy(np.vstack(load_matrix(files["adjacency"]).nonzero())).long()
    x = torch.from_numpy(load_matrix(files["counts"]).toarray())
    if x.count_nonzero() < 0.005 * x.numel():  # titles: a dense product would be nearly all zeros
        x = x.to_sparse()

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.GCNConv(x.shape[1], hidden, cached=True)
            heads = 2 if model == "VGAE" else 1  # a mean, and for VGAE a log standard deviation
            self.heads = torch.nn.ModuleList(nn.GCNConv(hidden, out, cached=True) for _ in range(heads))

        def forward(self):
            hidden_features = self.first(x, edges).relu()
            outputs = [head(hidden_features, edges) for head in self.heads]
            return outputs if model == "VGAE" else outputs[0]

    with timer:
        autoencoder = getattr(nn, model)(Encoder())
        optimiser = torch.optim.Adam(autoencoder.parameters(), lr=0.01)
        for _ in range(2 if files["warming_up"] else epochs):
            optimiser.zero_grad()
            loss = autoencoder.recon_loss(autoencoder.encode(), edges)
            (loss + autoencoder.kl_loss() / len(x) if model == "VGAE" else loss).backward()
            optimiser.step()
        with torch.no_grad():
            return autoencoder.eval().encode().numpy()


def run_biggraph(files, timer, partitions, epochs, **settings):
    """Time only training, on edges that are already imported, with `hogwild_delay` set to 0."""
    from torchbiggraph.checkpoint_manager import CheckpointManager
    from torchbiggraph.config import parse_config
    from torchbiggraph.converters.import_from_tsv import convert_input_data
    from torchbiggraph.graph_storages import ENTITY_STORAGES
    from torchbiggraph.train import train

    with TemporaryDirectory() as directory:
        paths = {
            "entity_path": directory,
            "edge_paths": [f"{directory}/edges"],
            "checkpoint_path": f"{directory}/model",
        }
        graph = {
            "entities": {"node": {"num_partitions": partitions}},
            "relations": [{"name": "edge", "lhs": "node", "rhs": "node", "operator": "none"}],
        }
        training = {"num_epochs": 1 if files["warming_up"] else epochs, "workers": THREADS, "eval_fraction": 0}
        config = parse_config(
            paths | graph | training | settings | {"dimension": DIMENSION, "global_emb": False, "hogwild_delay": 0}
        )
        convert_input_data(
            config.entities, config.relations, directory, config.edge_paths, [Path(files["pairs"])], 0, 1
        )
        with timer:
            train(config)
        names, saved = ENTITY_STORAGES.make_instance(directory), CheckpointManager(config.checkpoint_path)
        ids = [name for partition in range(partitions) for name in names.load_names("node", partition)]
        return reorder_by_node_index(
            ids, np.vstack([saved.read("node", partition)[0] for partition in range(partitions)]), files
        )


def main(runner, settings, warm_up_files, files, output):
    run, settings, timer = globals()[f"run_{runner}"], json.loads(settings), Timer()
    run(json.loads(warm_up_files) | {"warming_up": True}, Timer(), **settings)  # warm-up: imports and compiles
    vectors = run(json.loads(files) | {"warming_up": False}, timer, **settings)
    if vectors is not None:
        np.save(output, np.asarray(vectors, np.float32))
    Path(output).with_suffix(".seconds").write_text(str(timer.seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
