"""Several node types: films, people and studios, from the synthetic tables in films/."""

from pathlib import Path

from nrl_fast import MRNR, Network

directory = Path(__file__).parent / "films"

# network.toml lists every table. For a single table, pass its link columns directly.
from_config = Network.read(directory / "network.toml")
links = {"cast": "person", "studio": "studio", "sequel_to": "film"}
from_table = Network.read(table=directory / "films.csv", links=links, list_separator="|")
print(from_config.summary())

for network in (from_config, from_table):
    embedding = MRNR(n_components=16, random_state=0).fit(network).to_embedding()
    films = [node for node, _ in embedding.similar("film:1", k=10) if node.startswith("film:")]
    print("Like Orbit of the Silent Moon:", films[:2])
