"""Maps the dense features of many node types to shared columns, to bound the column count.

A node has one type, so its own values never collide. Only the means over neighbours of different types are superposed.
"""

from collections import defaultdict

import numpy as np

from nrl_fast.attributes.matrix import Column

MAX_SEPARATE_TYPES = 4  # with more node types that have features, the types share columns and feature groups
_MIN_SLOTS = 16  # features per group; at two columns each, the group is still low-dimensional


def assign_shared_columns(columns_by_type: list[list[Column]]) -> tuple[list[Column], list[np.ndarray]]:
    """Return the shared columns, and for each node type the index among them of each of its own columns.

    Within a group (`Column.block`), the features of all types are assigned to slots round-robin. A feature that is
    encoded as two columns takes two columns of one slot.
    """
    origins_by_group: dict[str, list[list[str | None]]] = defaultdict(list)
    for columns in columns_by_type:
        for group in dict.fromkeys(column.group for column in columns):
            origins_by_group[group].append(list(dict.fromkeys(c.origin for c in columns if c.group == group)))
    slots: dict[tuple[str, str | None], int] = {}
    for group, origins_by_type in origins_by_group.items():
        origins = [origin for origins in origins_by_type for origin in origins]
        slot_count = max(_MIN_SLOTS, *map(len, origins_by_type))
        slots |= {(group, origin): index % slot_count for index, origin in enumerate(origins)}

    names: dict[tuple[str, int, bool], list[str]] = defaultdict(list)
    keys_by_type = []
    for columns in columns_by_type:
        keys_by_type.append([(c.group, slots[c.group, c.origin], c.name != c.origin) for c in columns])
        for key, column in zip(keys_by_type[-1], columns, strict=True):
            names[key].append(column.name)
    index_of_key = {key: index for index, key in enumerate(names)}
    shared = [
        Column(" / ".join(column_names), group, f"{group} {slot}") for (group, slot, _), column_names in names.items()
    ]
    return shared, [np.array([index_of_key[key] for key in keys], np.intp) for keys in keys_by_type]
