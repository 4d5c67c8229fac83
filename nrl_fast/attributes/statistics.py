"""Encodes the columns of `attributes.edge_statistics` and `attributes.graph_features` on a common scale."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nrl_fast.attributes.edge_statistics import Columns
from nrl_fast.attributes.numeric import compute_rank_scale, sample_evenly
from nrl_fast.linalg.rowwise import map_rows
from nrl_fast.runtime import mapped
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, generate_rows

_SAMPLE_SIZE = 20_000  # nodes from which the quantiles are estimated
_QUANTILE_LEVELS = np.linspace(0, 1, 65)  # finer than for features, because rare roles lie in the tails


@dataclass(frozen=True)
class StatisticsEncoder:
    """Maps each value, by its quantile rank r, to the point (-cos πr, sin πr). A missing value becomes (0, -1)."""

    names: list[str]
    quantiles: np.ndarray  # shape (len(names), len(_QUANTILE_LEVELS))

    @classmethod
    def fit(cls, columns: Columns) -> Self:
        """Fit on the `columns` that vary. Of several with equal values, only the first is used."""
        names, quantiles, seen = [], [], set()
        for name, values in columns.items():
            sample = mapped.gather_rows(values, sample_evenly(len(values), _SAMPLE_SIZE))
            present = sample[~np.isnan(sample)]
            if len(present) and present.min() < present.max() and (key := sample.tobytes()) not in seen:
                seen.add(key)
                names.append(name)
                quantiles.append(np.quantile(present.astype(np.float64), _QUANTILE_LEVELS))
        return cls(names, np.reshape(quantiles, (-1, len(_QUANTILE_LEVELS))))

    def encode(self, columns: Columns, rows: np.ndarray | None = None, dtype: Any = np.float32) -> np.ndarray:
        """Return the encoded `rows` of `columns`, or all of them, of shape (rows, 2 * len(names))."""
        scales = list(map(compute_rank_scale, self.quantiles))

        def encode_rows(indices: np.ndarray) -> np.ndarray:
            angles = np.empty((len(self.names), len(indices)), np.float32)
            for angle, name, scale in zip(angles, self.names, scales, strict=True):
                angle[:] = np.pi * np.interp(mapped.gather_rows(columns[name], indices), *scale)
            angles[np.isnan(angles)] = -np.pi / 2
            return np.vstack([-np.cos(angles), np.sin(angles)]).T

        return map_rows(encode_rows, np.arange(len(columns[self.names[0]])) if rows is None else rows, dtype=dtype)

    def encode_all(self, columns: Columns, dtype: Any) -> RowPartitionedMatrix:
        """Return `encode(columns)`, which is distributed if a cluster is active."""
        columns = {name: columns[name] for name in self.names}
        row_count = len(columns[self.names[0]])
        return generate_rows(lambda rows: self.encode(columns, np.arange(rows.start, rows.stop), dtype), row_count)
