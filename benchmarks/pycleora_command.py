"""`pycleora_command.py DIRECTORY OUT.npy THREADS`: pycleora from plain files to vectors, in its own environment.

It runs 8 iterations without whitening. With text, it starts from the truncated SVD of the TF-IDF matrix.
"""

import sys
from pathlib import Path

import numpy as np
import pycleora

DIMENSION, ITERATION_COUNT = 100, 8


def read_rows(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").split("\n")[1:-1]


def embed_texts(path: Path, ids: list[str]) -> np.ndarray:
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer

    text_by_id = dict(row.split("\t", 1) for row in read_rows(path))
    vectorizer = TfidfVectorizer(stop_words="english", min_df=2, dtype=np.float32)
    matrix = vectorizer.fit_transform(text_by_id.get(node, "") for node in ids)
    return TruncatedSVD(DIMENSION, n_iter=2, random_state=0).fit_transform(matrix)


if __name__ == "__main__":
    directory, output, threads = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    hyperedges = (row.replace("\t", " ") for row in read_rows(directory / "edges.tsv"))
    graph = pycleora.SparseMatrix.from_iterator(hyperedges, "complex::reflexive::node")
    ids, text_path = graph.entity_ids, directory / "text.tsv"
    start = embed_texts(text_path, ids) if text_path.exists() else None
    options = {"feature_dim": DIMENSION, "num_iterations": ITERATION_COUNT, "whiten": False, "num_workers": threads}
    np.save(output, pycleora.embed(graph, initial_embeddings=start, **options))
    output.with_suffix(".ids.txt").write_text("\n".join([*ids, ""]), encoding="utf-8")
