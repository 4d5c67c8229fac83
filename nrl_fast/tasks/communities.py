"""Clusters of similar nodes, each with its size, its discriminative terms and its most central members."""

import textwrap
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nrl_fast.data.embedding import Embedding
from nrl_fast.data.network import Network, format_count
from nrl_fast.io.networks.read import read_network
from nrl_fast.io.results.saved_options import apply_saved_options
from nrl_fast.linalg.rows import compute_inverse_norms, compute_row_dots, normalize_rows_inplace
from nrl_fast.models.estimator_mixin import to_seed
from nrl_fast.runtime.options import check_integer
from nrl_fast.runtime.progress import log
from nrl_fast.runtime.threads import open_thread_pool
from nrl_fast.tasks.k_means import cluster_vectors
from nrl_fast.tasks.labels import as_text
from nrl_fast.tasks.sampling import sample_rows
from nrl_fast.tasks.terms import build_attribute_network, describe_edges, find_discriminative_terms

if TYPE_CHECKING:
    import pandas as pd

MAX_SAMPLE_SIZE = 40_000  # nodes from which term frequencies, or a community's centroid, are estimated
REPRESENTATIVE_COUNT = 3  # members listed for each community
MAX_TEXT_LENGTH = 100  # characters of a member's text in the printed table
ZERO_VECTOR_TERM = "no edge or usable attribute"  # the only term of the community of zero vectors


@dataclass(frozen=True)
class Community:
    """The description of one cluster.

    Attributes
    ----------
    cluster : int
        Its index in `Communities.groups`.
    size : int
        The number of members.
    terms : list of str
        The words and features that distinguish it from all nodes, most discriminative first.
    typical : list of str
        The ids of up to three members near its centroid.
    texts : list of str
        The text of each id in `typical`, or "" if it has none.
    """

    cluster: int
    size: int
    terms: list[str]
    typical: list[str]
    texts: list[str]

    def format_name(self, term_count: int = 3) -> str:
        """Return the first `term_count` terms, or "around ID" if there is no term."""
        return ", ".join(self.terms[:term_count]) or f"around {self.typical[0]}"


@dataclass(frozen=True)
class Communities:
    """The result of `Embedding.communities`.

    Attributes
    ----------
    ids : list of str
    assignments : ndarray of shape (len(ids),)
        Node `ids[i]` belongs to `groups[assignments[i]]`.
    groups : list of Community
        In descending order of size, except that the community of zero vectors is last.
    """

    ids: list[str]
    assignments: np.ndarray
    groups: list[Community]

    def to_columns(self) -> dict[str, Any]:
        return {"id": self.ids, "cluster": self.assignments}

    def to_pandas(self) -> pd.DataFrame:
        """Return a frame with the columns id and cluster."""
        import pandas as pd

        return pd.DataFrame(self.to_columns())

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        return {"k": len(self.groups), "nodes": len(self.ids), "communities": list(map(asdict, self.groups))}

    def table(self) -> str:
        """Return a paragraph for each community, with its size, terms and typical members."""
        paragraphs = []
        for group in self.groups:
            size = f"{format_count(group.size, 'node')}, {group.size / len(self.ids):.0%}"
            lines = [f"Community {group.cluster} ({size}){': ' * bool(group.terms)}{', '.join(group.terms)}"]
            for node, text in zip(group.typical, group.texts, strict=True):
                lines.append(f"    {node}  {textwrap.shorten(text, MAX_TEXT_LENGTH, placeholder='...')}".rstrip())
            paragraphs.append("\n".join(lines))
        return "\n\n".join(paragraphs)

    def __repr__(self) -> str:
        return self.table()


def find_communities(
    embedding: Embedding,
    k: int | None = None,
    *,
    text: Any = None,
    features: Any = None,
    edges: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = -1,
) -> Communities:
    """Implement `Embedding.communities`. `text`, `features` and `edges` only describe the clusters."""
    seed, text = check_integer("random_state", to_seed(random_state), 0, 2**32 - 1), as_text(text, embedding)
    sampled_rows = sample_rows(len(embedding), MAX_SAMPLE_SIZE, seed)
    sampled_ids = [embedding.ids[row] for row in sampled_rows]
    sample_network = build_attribute_network(sampled_ids, text, features)
    with open_thread_pool(n_jobs):
        edge_columns = {} if edges is None else describe_edges(sampled_ids, _read_edges(edges, embedding))
    assignments, cluster_count = _cluster_nonzero_vectors(embedding.vectors, k, seed, n_jobs)
    sizes = np.bincount(assignments).tolist()
    if cluster_count < (k or 0):
        log.warning("Too few distinct vectors for k=%d: only %d clusters are non-empty.", k, len(sizes))
    with open_thread_pool(n_jobs):
        terms = find_discriminative_terms(sample_network, assignments[sampled_rows], len(sizes), edge_columns)
    terms[cluster_count:] = [[ZERO_VECTOR_TERM]] * (len(sizes) - cluster_count)
    groups = []
    for cluster, rows in enumerate(np.split(np.argsort(assignments, kind="stable"), np.cumsum(sizes)[:-1])):
        typical = _find_representatives(embedding, rows, text or {})
        texts = [(text or {}).get(node, "") for node in typical]
        groups.append(Community(cluster, len(rows), terms[cluster], typical, texts))
    return Communities(list(embedding.ids), assignments, groups)


def _read_edges(edges: Any, embedding: Embedding) -> Network:
    """Read `edges` with the options of the run that produced `embedding`, unless they are a `Network`."""
    if isinstance(edges, Network):
        return edges
    with apply_saved_options(embedding.run, {}, ["edges"], same_files=True) as options:
        return read_network(edges, **options)


def _cluster_nonzero_vectors(
    vectors: np.ndarray, k: int | None, seed: int, n_jobs: int | None
) -> tuple[np.ndarray, int]:
    """Return each row's cluster, and the number of clusters. Zero vectors get the next index after those."""
    is_nonzero = vectors.any(axis=1)
    if is_nonzero.all() or np.count_nonzero(is_nonzero) < (k or 1):
        assignments = cluster_vectors(vectors, k, seed, n_jobs)
        return assignments, int(assignments.max()) + 1
    clusters = cluster_vectors(vectors[is_nonzero], k, seed, n_jobs)
    assignments = np.full(len(vectors), clusters.max() + 1)
    assignments[is_nonzero] = clusters
    return assignments, int(clusters.max()) + 1


def _find_representatives(embedding: Embedding, rows: np.ndarray, text: dict[str, str]) -> list[str]:
    """Return REPRESENTATIVE_COUNT ids of the 100 `rows` nearest to their centroid, those with a `text` first."""
    vectors = embedding.vectors[rows]
    centroid = normalize_rows_inplace(vectors[sample_rows(len(rows), MAX_SAMPLE_SIZE)].copy()).mean(axis=0)
    similarities = vectors @ centroid * compute_inverse_norms(compute_row_dots(vectors, vectors))
    ids = [embedding.ids[row] for row in rows[np.argsort(-similarities, kind="stable")[:100]]]
    return sorted(ids, key=lambda node: node not in text)[:REPRESENTATIVE_COUNT]
