"""The options of every method that trains on random walks."""

from dataclasses import dataclass

from nrl_fast.models.embedding_model import EmbeddingModel
from nrl_fast.runtime.limits import MAX_DIMENSIONS
from nrl_fast.runtime.options import option


@dataclass(eq=False, repr=False, kw_only=True)
class WalkModel(EmbeddingModel):
    """A method that trains on random walks."""

    n_components: int = option(int, 100, "Dimensions of the vectors.", within=(1, MAX_DIMENSIONS))
    epochs: int = option(int, 1, "Passes, each over new walks. 0 skips training.", within=(0, 100_000))
    n_walks: int = option(int, 10, "Walks from each node in a pass.", within=(1, 100_000))
    walk_length: int = option(int, 40, "Nodes in a walk.", within=(2, 10_000))
    window: int = option(int, 5, "Maximum context distance on each side of a position.", within=(1, 100))
    negative: int = option(int, 5, "Negative samples for each position.", within=(1, 100))
