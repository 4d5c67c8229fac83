"""A synthetic user-item network with planted preference groups."""

import numpy as np
import scipy.sparse as sp

from nrl_fast import Network

GROUP_COUNT = 10


def make_user_item_network(user_count=300, item_count=400, degree=12, seed=0):
    """Return a bipartite network in which user i mostly links to items of group i % GROUP_COUNT.

    Items with lower indices are more popular. The words of an item are specific to its group.
    """
    rng = np.random.default_rng(seed)
    user = np.repeat(np.arange(user_count), degree)
    group = np.where(rng.random(len(user)) < 0.85, user, rng.integers(GROUP_COUNT, size=len(user))) % GROUP_COUNT
    item = (rng.random(len(user)) ** 2 * (item_count // GROUP_COUNT)).astype(int) * GROUP_COUNT + group
    adjacency = (
        sp.coo_array((np.ones(len(user)), (user, user_count + item)), (user_count + item_count,) * 2).tocsr() > 0
    )
    ids = [f"source:u{i}" for i in range(user_count)] + [f"target:i{i}" for i in range(item_count)]
    text = [" ".join(f"w{i % GROUP_COUNT}x{word}" for word in rng.integers(6, size=3)) for i in range(item_count)]
    return Network(ids, adjacency, [None] * user_count + text, kind_names=("source", "target"))


def get_preference_group(node):
    return int(node.partition(":")[2][1:]) % GROUP_COUNT
