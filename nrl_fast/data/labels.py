"""The known class labels of nodes. They are never an input to embedding training."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Labels:
    """`ids[i]` has the label `labels[i]`. A node with several labels is listed once for each.

    `categorical` states that numeric labels are classes, even if they look like measurements. Otherwise their
    values and `column_name` decide.
    """

    ids: list[str]
    labels: list[str]
    categorical: bool = field(default=False, kw_only=True, compare=False)
    column_name: str = field(default="", kw_only=True, compare=False)
