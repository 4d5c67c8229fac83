"""Sampling and row-block mapping for a network whose text and features are distributed on a cluster."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.counts import count_document_frequencies
from nrl_fast.attributes.numeric import sample_evenly
from nrl_fast.attributes.text import WordCounts
from nrl_fast.data.network import Network
from nrl_fast.data.node_values import NodeValues, select_rows
from nrl_fast.runtime.partitioned import (
    DistributedMatrix,
    RowPartitionedMatrix,
    iter_row_block_results,
    map_row_blocks,
    sum_row_blocks,
)

SAMPLE_ROWS = 300_000
_SAMPLE_BYTES = 64 << 20
_SENTENCE_BYTES = 1536  # a 384-dimensional float32 sentence embedding
_NODE_TYPE_SAMPLE_DIVISOR = 16  # each node type contributes up to 1/16 of the sample size, even a rare one


def list_distributed_columns(network: Network) -> list[DistributedMatrix]:
    """Return the text and each node type's features that are distributed. The list is empty for a local network."""
    return [
        each for each in (network.text, *network.features_by_node_type.values()) if isinstance(each, DistributedMatrix)
    ]


def sample_network(network: Network, with_sentences: bool) -> Network:
    """Return a local network of evenly spaced nodes, with edges only if it contains all nodes.

    It has at most `SAMPLE_ROWS` rows and about `_SAMPLE_BYTES` bytes, plus a sample of each node type. `with_sentences`
    adds the size of a sentence embedding to each row.
    """
    node_count, columns = len(network.ids), list_distributed_columns(network)
    total_bytes = sum_row_blocks(lambda *block: sum(map(NodeValues.__sizeof__, block)), *columns)
    sample_size = min(
        SAMPLE_ROWS, 1 + int(_SAMPLE_BYTES / (1 + total_bytes / node_count + _SENTENCE_BYTES * with_sentences))
    )
    rows = sample_evenly(node_count, sample_size) if sample_size < node_count else np.arange(node_count)
    for node_type in network.kind_names:
        type_rows = np.flatnonzero(network.of_kind(node_type))
        rows = np.union1d(rows, type_rows[sample_evenly(len(type_rows), sample_size // _NODE_TYPE_SAMPLE_DIVISOR)])
    edges = network.adjacency if len(rows) == node_count else None
    return _make_network_builder(network)([select_rows(column, rows) for column in columns], len(rows), edges)


def map_network_blocks[Result](
    function: Callable[..., Result], network: Network, *others: RowPartitionedMatrix[Any]
) -> RowPartitionedMatrix[Result]:
    """Map `function(block_network, *other_blocks)` over the row blocks of `network` and `others`.

    Each `block_network` has the text and features of one row block, and no edges.
    """
    build_network, column_count = _make_network_builder(network), len(list_distributed_columns(network))

    def apply_to_block(*block: Any) -> Any:
        return function(
            build_network([each.values for each in block[:column_count]], block[0].shape[0], None),
            *block[column_count:],
        )

    return map_row_blocks(apply_to_block, *list_distributed_columns(network), *others)


def _make_network_builder(network: Network) -> Callable[[list[Any], int, sp.csr_array | None], Network]:
    """Return a function that builds a network from rows of `list_distributed_columns(network)`.

    The function is pickled for the workers, so it must not reference a distributed matrix.
    """
    has_text, node_types = network.text is not None, list(network.features_by_node_type)
    flags = {"directed": network.directed, "features_are_optional": network.features_are_optional}

    def build_network(columns: list[Any], node_count: int, edges: sp.csr_array | None) -> Network:
        return Network._build_unchecked(
            ids=range(node_count),
            adjacency=sp.csr_array((node_count, node_count), dtype=np.float32) if edges is None else edges,
            text=columns[0] if has_text else None,
            features=dict(zip(node_types, columns[has_text:], strict=True)),
            **flags,
        )

    return build_network


def merge_word_counts(word_counts: RowPartitionedMatrix[WordCounts]) -> tuple[list[str], np.ndarray, dict[str, str]]:
    """Return the vocabulary of all row blocks, each word's document frequency, and each surface form's stem."""
    frequency: Counter[str] = Counter()
    stem_by_form: dict[str, str] = {}
    for block_frequency, stems in iter_row_block_results(_count_block_frequencies, word_counts):
        frequency.update(block_frequency)
        stem_by_form |= stems
    return list(frequency), np.fromiter(frequency.values(), np.int64, len(frequency)), stem_by_form


def _count_block_frequencies(block: WordCounts) -> tuple[dict[str, int], dict[str, str]]:
    return dict(zip(block.words, count_document_frequencies(block.counts).tolist(), strict=True)), block.stem_by_form
