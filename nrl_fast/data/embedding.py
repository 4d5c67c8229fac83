"""Node vectors with their ids: the output of training, and the input of every task."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from nrl_fast.data.ids import canonicalize_id, canonicalize_ids, format_value, is_single_id
from nrl_fast.data.packed_ids import PackedIds, iter_batches
from nrl_fast.data.run import RunMetadata
from nrl_fast.runtime import mapped
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd
    import pyarrow as pa

    from nrl_fast.data.network import Network
    from nrl_fast.io.results.output import AnyPath
    from nrl_fast.models.base import Model
    from nrl_fast.tasks.communities import Communities
    from nrl_fast.tasks.plot import Picture
    from nrl_fast.tasks.predict import Predictions

type NodeTypeFilter = str | Sequence[str] | None  # one node type, several, or None for all


class Neighbour(NamedTuple):
    id: str
    score: float  # cosine similarity; in a text search, blended with the lexical score


class Embedding:
    """Node vectors with their ids. Row i of `vectors` belongs to `ids[i]`.

    Parameters
    ----------
    ids : iterable of length n_nodes
        Distinct node ids. They are converted to strings, so 7 and 7.0 both mean "7".
    vectors : array-like of shape (n_nodes, dimension)
        Finite numbers, stored as float32.
    run : RunMetadata, optional
        Metadata of the training run, which `save` and `load` preserve.

    Notes
    -----
    After loading a large file, `vectors` is a read-only memory map, and `ids` is a `PackedIds` instead of a list.

    Examples
    --------
    >>> embedding = Embedding(["a", "b", "c"], [[1, 0], [2, 0], [0, 1]])
    >>> embedding.similar("a", k=1)
    [Neighbour(id='b', score=1.0)]
    """

    def __init__(self, ids: Iterable[Any], vectors: Any, run: RunMetadata | None = None) -> None:
        self.run = run or RunMetadata()
        self.ids: Sequence[str] = ids if isinstance(ids, PackedIds) else canonicalize_ids(ids)
        matrix = np.asarray(vectors)
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or not matrix.size:
            raise InputError(f"Vectors must be a matrix of numbers, not {matrix.dtype} of shape {matrix.shape}.")
        self.vectors: np.ndarray = mapped.protect_mapped_array(np.ascontiguousarray(matrix, np.float32))
        if len(self.ids) != len(matrix):
            raise InputError(f"There are {len(self.ids):,} ids for {len(matrix):,} vectors.")
        if (node := _find_duplicate(self.ids)) is not None:
            raise InputError(f"The id {node!r} names more than one row.")
        for row_slice, block in mapped.iter_blocks(self.vectors):
            if not np.isfinite([block.min(), block.max()]).all():
                row = row_slice.start + np.isfinite(block).all(axis=1).argmin()
                raise InputError(f"The vector of {self.ids[row]!r} is not finite.")

    @classmethod
    def _build_unchecked(cls, ids: Sequence[str], vectors: np.ndarray, run: RunMetadata) -> Self:
        """Wrap the distinct `ids` and finite float32 `vectors` of training. Validation would run on one thread."""
        embedding = object.__new__(cls)
        embedding.ids, embedding.vectors, embedding.run = ids, vectors, run
        return embedding

    @classmethod
    def load(cls, path: AnyPath) -> Self:
        """Read NAME.npy with its ids, a directory of Parquet shards, or word2vec text.

        Raise InputError if the files come from different runs.
        """
        from nrl_fast.io.results.vectors import read_vectors

        return read_vectors(path, cls)

    def save(self, path: AnyPath) -> None:
        """Write NAME.npy, NAME.ids.txt and NAME.run.json; or, for NAME.parquet or NAME/, a directory of shards."""
        from nrl_fast.io.results.vectors import write_vectors

        write_vectors(path, self)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids)

    def __contains__(self, node: object) -> bool:
        string = node if type(node) is str else format_value(node)
        return string is not None and self._lookup_row(string) >= 0

    def __getitem__(self, nodes: Any) -> np.ndarray:
        """Return the vector (dimension,) of one id, or the matrix (len(nodes), dimension) of a list of ids."""
        if is_single_id(nodes):
            return self.vectors[self.get_row(nodes)]
        ids = canonicalize_ids(nodes)
        rows = self.find_rows(ids)
        if (rows < 0).any():
            raise self._build_unknown_id_error(ids[rows.argmin()])
        return mapped.gather_rows(self.vectors, rows)

    def __repr__(self) -> str:
        return f"<Embedding of {len(self):,} nodes in {self.vectors.shape[1]} dimensions>"

    def get_row(self, node: Any) -> int:
        """Return the row index of the id `node`. If it is unknown, raise InputError with similar ids."""
        if (row := self._lookup_row(canonicalize_id(node))) < 0:
            raise self._build_unknown_id_error(node)
        return row

    def _lookup_row(self, node: str) -> int:
        return self.ids.find_row(node) if isinstance(self.ids, PackedIds) else self._row_by_id.get(node, -1)

    def _build_unknown_id_error(self, node: Any) -> InputError:
        from rapidfuzz import fuzz, process

        node = canonicalize_id(node)
        suggestions: list[str] = []
        for batch in iter_batches(self.ids):
            matches = process.extract(
                node, suggestions + batch, scorer=fuzz.ratio, processor=str.casefold, limit=3, score_cutoff=60
            )
            suggestions = [candidate for candidate, *_ in matches]
        suggestion_list = ", ".join(map(repr, suggestions))
        hint = (
            f"Did you mean {suggestion_list}?"
            if suggestion_list
            else f"Ids look like {', '.join(map(repr, self.ids[:3]))}."
        )
        return InputError(f"There is no node {node!r}. {hint}")

    def find_rows(self, nodes: Iterable[Any]) -> np.ndarray:
        """Return the row index of each id in `nodes`, or -1 for an unknown id."""
        ids = chain.from_iterable(map(canonicalize_ids, iter_batches(nodes)))
        if isinstance(self.ids, PackedIds):
            return self.ids.find_rows(ids)
        return np.fromiter(map(self._row_by_id.get, ids, repeat(-1)), np.intp)

    @cached_property
    def _row_by_id(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self.ids)), strict=True))

    @property
    def kinds(self) -> tuple[str, ...]:
        """The node types, which prefix the ids as TYPE:ID.

        Without run metadata, only the bipartite types "source" and "target" are inferred from the ids.
        """
        if self.run != RunMetadata() or not all(node.startswith(("source:", "target:")) for node in self.ids):
            return self.run.kinds
        return ("source", "target")

    @cached_property
    def node_type_codes(self) -> np.ndarray:
        """The index in `kinds` of each node's type, or -1 if it has none."""
        codes = {node_type: code for code, node_type in enumerate(self.kinds)}
        if not codes:
            return np.full(len(self), -1, np.int32)
        return np.fromiter((codes.get(node.partition(":")[0], -1) for node in self.ids), np.int32, len(self))

    def of_kind(self, only: NodeTypeFilter) -> np.ndarray:
        """Return a mask (n_nodes,) of the nodes of the type or types `only`. None selects all nodes."""
        requested, node_types = [only] if isinstance(only, str) else list(only or ()), self.kinds
        for node_type in set(requested) - set(node_types):
            hint = f"The kinds are {', '.join(node_types)}." if node_types else "These vectors have no kinds."
            raise InputError(f"There is no kind of node {node_type!r} ({get_flag('only')}). {hint}")
        mask = (
            np.isin(self.node_type_codes, list(map(node_types.index, requested)))
            if requested
            else np.ones(len(self), bool)
        )
        if not mask.any():
            raise InputError(f"None of these vectors is of the kind {' or '.join(requested)} ({get_flag('only')}).")
        return mask

    def _select_node_types(self, only: NodeTypeFilter) -> Embedding:
        """Return the embedding of the nodes of the type or types `only`, with unchanged ids."""
        if not only:
            return self
        mask = self.of_kind(only)
        run = replace(self.run, fingerprints=())  # they are indexed by row, so the subset must not be scored or saved
        ids = compress(self.ids, mask)
        if isinstance(self.ids, PackedIds):
            vectors = mapped.write_temporary_memmap(
                block[mask[row_slice]] for row_slice, block in mapped.iter_blocks(self.vectors)
            )
            return Embedding(PackedIds.from_ids(ids), vectors, run)
        return Embedding(ids, self.vectors[mask], run)

    def similar(
        self,
        query: Any,
        k: int = 10,
        *,
        exclude_edges: Network | None = None,
        only: NodeTypeFilter = None,
        among: Embedding | None = None,
    ) -> list[Neighbour]:
        """Return the `k` nearest neighbours of `query` by cosine similarity, in descending order of score.

        Parameters
        ----------
        query : id, or array of shape (dimension,)
            A query node is excluded from its own results.
        k : int
            The maximum number of neighbours.
        exclude_edges : Network, optional
            Excludes the nodes that the query node links to in this network.
        only : str or sequence of str, optional
            The node types to return; `self.kinds` selects all. The default is the query node's type, or the opposite
            type if `exclude_edges` is bipartite.
        among : Embedding, optional
            The candidates, instead of `self`: for example, the trained nodes for an inferred query node.
        """
        from nrl_fast.tasks.search import find_similar

        return find_similar(self, query, k, exclude_edges, only, among)

    def similar_to_all(
        self,
        k: int = 10,
        *,
        exclude_edges: Network | None = None,
        text: Mapping[str, str] | None = None,
        only: NodeTypeFilter = None,
        among: Embedding | None = None,
        exact: bool = False,
        verbose: bool = False,
        n_jobs: int | None = -1,
    ) -> pa.RecordBatchReader:
        """Run `similar` for every node, and stream the results.

        Parameters
        ----------
        k, exclude_edges, only, among
            As in `similar`.
        text : mapping from id to str, optional
            Adds a column with each neighbour's text.
        exact : bool
            If False, the search is approximate above 200,000 nodes, and its recall is logged.
        verbose : bool
            Whether to show a progress bar on a terminal.
        n_jobs : int, optional
            The number of threads; -1 uses all cores.

        Returns
        -------
        pyarrow.RecordBatchReader
            Rows (id, rank, neighbour, score), computed lazily. `.read_pandas()` or `.read_all()` returns the whole
            table.
        """
        from nrl_fast.tasks.search_all import find_similar_to_all

        return find_similar_to_all(self, k, exclude_edges, text, only, among, exact, verbose, n_jobs)

    def search(
        self,
        query: str,
        k: int = 10,
        *,
        model: Model | None = None,
        text: Any = None,
        only: NodeTypeFilter = None,
        n_jobs: int | None = -1,
    ) -> list[Neighbour]:
        """Return the `k` nodes that best match the free text `query`, by lexical and vector similarity.

        For many queries, reuse a `tasks.query.TextSearch`, which builds its index once.

        Parameters
        ----------
        model : Model, optional
            The model that produced these vectors.
        text : mapping from id to str, optional
            The nodes' text. At least one of `model` and `text` is required.
        only : str or sequence of str, optional
            The node types to return.
        n_jobs : int, optional
            The number of threads; -1 uses all cores.
        """
        from nrl_fast.tasks.query import TextSearch

        return TextSearch(self, model, text, n_jobs).find(query, k, only)

    def predict(self, labels: Any, *, random_state: Any = 0, n_jobs: int | None = -1) -> Predictions:
        """Predict a label and a calibrated confidence for each unlabelled node of the labelled node types.

        Parameters
        ----------
        labels : dict or pandas.Series
            A label or a list of labels for each id. Raises InputError if they were an input of training.
        random_state : int, optional
            The random seed.
        n_jobs : int, optional
            The number of threads; -1 uses all cores.
        """
        from nrl_fast.tasks.predict import predict_labels

        return predict_labels(self, labels, random_state=random_state, n_jobs=n_jobs)

    def communities(
        self,
        k: int | None = None,
        *,
        text: Any = None,
        features: Any = None,
        edges: Any = None,
        only: NodeTypeFilter = None,
        **options: Any,
    ) -> Communities:
        """Cluster the nodes by their vectors.

        Parameters
        ----------
        k : int, optional
            The number of clusters. By default it is estimated from the vectors.
        text, features : optional
            Node attributes by id. They describe the clusters, and do not affect the clustering.
        edges : Network, path or frame, optional
            Describes the clusters by their edges, as in "high incoming amount". A table is read as in training.
        only : str or sequence of str, optional
            The node types to cluster.
        **options
            `random_state` and `n_jobs`.
        """
        from nrl_fast.tasks.communities import find_communities

        descriptions = {"text": text, "features": features, "edges": edges}
        return find_communities(self._select_node_types(only), k, **descriptions, **options)

    def to_pandas(self) -> pd.DataFrame:
        """Return a copy of the vectors as a DataFrame indexed by id, with the columns dim_0, dim_1 and so on."""
        import pandas as pd

        names = [f"dim_{column}" for column in range(self.vectors.shape[1])]
        return pd.DataFrame(self.vectors, pd.Index(list(self.ids), name="id"), names, copy=True)

    def export(
        self,
        path: AnyPath,
        format: str | None = None,
        *,
        text: Any = None,
        labels: Any = None,
        only: NodeTypeFilter = None,
    ) -> list[Path]:
        """Write the vectors in an exchange format, and return the paths of the files.

        Parameters
        ----------
        path : str or path-like
            The output path.
        format : {"tsv", "csv", "parquet", "parquet-list", "word2vec", "projector"}, optional
            By default, inferred from the suffix of `path`.
        text, labels : optional
            Values by id, written as columns of the table or of the projector's metadata.
        only : str or sequence of str, optional
            The node types to export.
        """
        from nrl_fast.io.results.export import export_embedding
        from nrl_fast.tasks.labels import build_node_columns

        selected = self._select_node_types(only)
        return export_embedding(selected, path, format, build_node_columns(selected, text, labels))

    def plot(
        self, path: AnyPath | None = None, labels: Any = None, *, only: NodeTypeFilter = None, **options: Any
    ) -> Picture | None:
        """Draw a two-dimensional scatter plot of the vectors.

        Parameters
        ----------
        path : str or path-like, optional
            A PNG, SVG or HTML file. If None, the figure is returned, for display in a notebook.
        labels : optional
            A label for each id.
        only : str or sequence of str, optional
            The node types to plot.
        **options
            See `tasks.plot.plot_embedding`.
        """
        from nrl_fast.tasks.plot import plot_embedding

        return plot_embedding(self._select_node_types(only), labels, path, **options)


def _find_duplicate(ids: Sequence[str]) -> str | None:
    if isinstance(ids, PackedIds):
        return ids.find_duplicate()
    hashes = np.sort(np.fromiter(map(hash, ids), np.int64))  # takes far less memory than a set of ids
    if (hashes[1:] == hashes[:-1]).any() and len(set(ids)) < len(ids):
        return Counter(ids).most_common(1)[0][0]
    return None
