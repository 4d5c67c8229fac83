"""The keys under which the model file stores a recommender's state."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.models.recommender.engine import Engine
from nrl_fast.models.recommender.events import Events
from nrl_fast.models.recommender.factors import Factors
from nrl_fast.models.recommender.graph import Graph
from nrl_fast.models.recommender.profiles import Profile
from nrl_fast.models.recommender.ranker import Ranker
from nrl_fast.models.recommender.ranking_features import MAX_PROPOSALS
from nrl_fast.models.recommender.retrieval import RetrievalModel
from nrl_fast.models.recommender.roles import RelationRole, Roles
from nrl_fast.models.recommender.rules import Rules
from nrl_fast.models.recommender.temporal import Transitions
from nrl_fast.models.schema import RecordSerializer

_records = RecordSerializer(
    {
        "Engine": (
            Engine,
            "evidence:retrieval names:feature_names ranker band_weights:group_weights proposal_count relation_ranker",
        ),
        "Evidence": (
            RetrievalModel,
            "graph factors walked:target_weights shared:cosine_similarity profiles queries transitions rules",
        ),
        "Graph": (
            Graph,
            "edges sources candidates symmetric relations attributes roles relation_groups excluded attribute_sides "
            "dislikes allows_repeats events node_types",
        ),
        "Roles": (Roles, "relation source target others:side_relations relations"),
        "RelationRole": (RelationRole, "name source target directed"),
        "Events": (Events, "sources targets relations times time_type"),
        "Transitions": (Transitions, "following later earlier"),
        "Rules": (Rules, "facts premises weights cosines"),
        "Attributes": (Attributes, "sparse dense"),
        "Factors": (Factors, "rows values scales penalty"),
        "Profile": (Profile, "own:node_rows around:neighbourhood_rows basis"),
        "Ranker": (
            Ranker,
            "scales centre:mean spread:std linear:linear_weights hidden:hidden_weights offsets:hidden_biases "
            "output:output_weights bias",
        ),
    }
)


def serialize_engine(engine: Engine) -> dict[str, Any]:
    """Return `engine` as stored values, without the queries, which the file stores as the model's vectors."""
    method_state = _records.serialize(engine)
    method_state["evidence"]["queries"] = None
    return method_state


def deserialize_engine(method_state: dict[str, Any], queries: np.ndarray) -> Engine:
    engine = _records.build("Engine", _add_missing_keys(method_state))
    if queries.shape[0] != engine.retrieval.graph.node_count:
        raise ValueError(f"Expected {engine.retrieval.graph.node_count} query vectors, got {queries.shape[0]}.")
    if (events := engine.retrieval.graph.events) is not None:  # kernels check no bounds
        nodes = np.append(events.sources, events.targets)
        if nodes.min(initial=0) < 0 or nodes.max(initial=0) >= len(queries):
            raise ValueError(f"Expected events between {len(queries)} nodes.")
    return replace(engine, retrieval=replace(engine.retrieval, queries=queries))


def _add_missing_keys(method_state: dict[str, Any]) -> dict[str, Any]:
    """Fill in the keys that older files lack, with values that reproduce their lists."""
    retrieval, graph = method_state["evidence"], method_state["evidence"]["graph"]
    no_pairs = _records.serialize(sp.csr_array(tuple(graph["edges"]["shape"]), dtype=np.float32))
    defaults = {"relation_groups": [[name] for name in graph["roles"]["others"]], "attribute_sides": ["", ""]}
    defaults |= {
        "excluded": no_pairs,
        "dislikes": no_pairs,
        "allows_repeats": False,
        "events": None,
        "node_types": None,
    }
    graph = defaults | graph | {"roles": {"relations": []} | graph["roles"]}
    retrieval = {"transitions": None, "rules": None} | retrieval | {"graph": graph}
    return {"proposal_count": MAX_PROPOSALS, "relation_ranker": None} | method_state | {"evidence": retrieval}
