"""The state of a fitted predictor, and the keys under which its model file stores it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nrl_fast.linalg.ivf import IVFIndex
from nrl_fast.models.schema import RecordSerializer
from nrl_fast.tasks.calibration import Calibration
from nrl_fast.tasks.predictor.base_models import BaseModels
from nrl_fast.tasks.predictor.columns import TableEncoder
from nrl_fast.tasks.predictor.edge_store import StoredRelation
from nrl_fast.tasks.predictor.ensemble import Ensemble
from nrl_fast.tasks.predictor.graph import EdgeSet, Graph, Messages
from nrl_fast.tasks.predictor.inputs import InputEncoder, NodeInputs
from nrl_fast.tasks.predictor.intervals import ValueScale, ValueTransform
from nrl_fast.tasks.predictor.learners import TermRidge
from nrl_fast.tasks.predictor.neural import NeuralModel
from nrl_fast.tasks.predictor.propagation import KnownLabels, Propagation
from nrl_fast.tasks.predictor.trees import Trees


@dataclass(frozen=True)
class PredictorState:
    target: str  # TABLE.COLUMN, or empty
    labelled_types: list[str]  # empty in a network without node types
    class_names: list[str]  # empty for a regression
    thresholds: np.ndarray  # see `select_thresholds`
    value_scale: ValueScale | None  # of a regression
    labels: KnownLabels
    held_out_scores: np.ndarray  # for each of `labels`; NaN if it was never held out
    relations: list[StoredRelation]
    edge_sets: list[EdgeSet]
    weight_scale: float
    input_encoder: InputEncoder
    inputs: NodeInputs
    stored_messages: dict[str, np.ndarray]  # all but "labels"
    ensemble: Ensemble

    @cached_property
    def graph(self) -> Graph:
        relations = [each.to_relation(each.pairs, len(self.inputs.raw)) for each in self.relations]
        return Graph.build(relations, self.edge_sets, self.weight_scale)

    @cached_property
    def messages(self) -> Messages:
        labels = self.ensemble.base_models.propagation.expand_labels(self.labels, len(self.inputs.raw))
        return Messages(self.stored_messages | {"labels": labels})

    @cached_property
    def label_indices(self) -> np.ndarray:
        """Each node's index in `labels`, or -1. The last entry is -1, for the row -1 of a new node."""
        indices = np.full(len(self.inputs.raw) + 1, -1)
        indices[self.labels.rows] = np.arange(len(self.labels.rows))
        return indices


class _Serializer(RecordSerializer):
    """Also stores Arrow tables, as IPC streams, and dictionaries of arrays."""

    def serialize(self, value: Any) -> Any:
        if isinstance(value, pa.Table):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, value.schema) as writer:
                writer.write_table(value)
            return {"kind": "Arrow", "stream": np.frombuffer(sink.getvalue(), np.uint8)}
        return {"kind": "Arrays", "arrays": value} if isinstance(value, dict) else super().serialize(value)

    def build(self, record_type: str, stored: dict[str, Any]) -> Any:
        if record_type == "Arrow":
            table = pa.ipc.open_stream(pa.py_buffer(stored["stream"])).read_all()
            table.validate(full=True)
            return table
        return stored["arrays"] if record_type == "Arrays" else super().build(record_type, stored)


serializer = _Serializer(
    {
        "PredictorState": (
            PredictorState,
            "target labelled_types class_names thresholds value_scale labels held_out_scores relations edge_sets "
            "weight_scale input_encoder inputs messages:stored_messages ensemble",
        ),
        "ValueScale": (ValueScale, "transform factor knots lower_offsets upper_offsets"),
        "ValueTransform": (ValueTransform, "shift mean std max_score"),
        "KnownLabels": (KnownLabels, "rows values"),
        "StoredRelation": (StoredRelation, "name source target directed pairs events"),
        "EdgeSet": (EdgeSet, "relation direction"),
        "InputEncoder": (
            InputEncoder,
            "raw_features category_columns raw_names projected_columns projection component_means",
        ),
        "NodeInputs": (NodeInputs, "sparse raw components"),
        "Ensemble": (Ensemble, "task table_encoder base_models base_blend trees neural_model final_blend"),
        "TableEncoder": (
            TableEncoder,
            "role_names edge_names names quantiles means stds component_count aggregated_count",
        ),
        "BaseModels": (BaseModels, "propagation table_weights term_ridge svm_weights label_indices label_values"),
        "Propagation": (Propagation, "priors is_numeric hop_counts"),
        "TermRidge": (TermRidge, "columns own_weights neighbour_weights"),
        "IVFIndex": (IVFIndex, "centroids offsets row_indices unit_vectors probe_count"),
        "Calibration": (Calibration, "weights biases"),
        "Trees": (Trees, "models task is_shared"),
        "NeuralModel": (NeuralModel, "parameters operator_count"),
    }
)
