"""The fitted stack: base models, their linear blend, trees and a neural network, and the final blend of those three."""

from typing import NamedTuple

import numpy as np

from nrl_fast.tasks.calibration import Calibration, Task
from nrl_fast.tasks.predictor.base_models import BaseModels, Context
from nrl_fast.tasks.predictor.columns import Table, TableEncoder
from nrl_fast.tasks.predictor.neural import NeuralModel
from nrl_fast.tasks.predictor.propagation import KnownLabels
from nrl_fast.tasks.predictor.trees import TreeInput, Trees

MAX_BLOCK_ROWS, MAX_BLOCK_SCORES = 4096, 2**18  # that are scored together


class Ensemble(NamedTuple):
    task: Task
    table_encoder: TableEncoder
    base_models: BaseModels
    base_blend: Calibration
    trees: Trees | None
    neural_model: NeuralModel | None
    final_blend: Calibration  # of the base blend, then of `trees` and `neural_model` unless they are None

    @property
    def block_size(self) -> int:
        return max(1, min(MAX_BLOCK_ROWS, MAX_BLOCK_SCORES // len(self.final_blend.biases)))

    def send_messages(self, context: Context, values: np.ndarray, labels: KnownLabels) -> None:
        """Add all messages to `context`. `values` are those of `TableEncoder.compute_values`."""
        self.table_encoder.send_messages(context.graph, values, context.inputs, context.messages)
        self.base_models.send_messages(context, labels)
        if self.neural_model:
            columns = self.table_encoder.build_neural_columns(context.messages["values"], context.inputs)[0]
            self.neural_model.send_messages(context.graph, columns, labels, context.messages)

    def build_tree_input(self, context: Context, rows: np.ndarray) -> tuple[Table, TreeInput]:
        table = context.build_table(self.table_encoder, rows)
        linear_columns = self.table_encoder.build_linear_columns(table)
        outputs = self.base_models.compute_outputs(context, rows, table, linear_columns)
        columns = self.table_encoder.build_tree_columns(table)
        return table, TreeInput(columns, outputs, self.base_blend.combine(outputs.scores))

    def compute_scores(self, context: Context, rows: np.ndarray) -> np.ndarray:
        """Return the logits or standardised values of `rows`, of shape (rows, classes)."""
        data = self.build_tree_input(context, rows)[1]
        scores = [data.blend]
        if self.trees:
            scores.append(self.trees.compute_scores(data))
        if self.neural_model:
            scores.append(context.messages["neural"][rows, : data.blend.shape[1]])
        return self.final_blend.combine(np.array(scores))
