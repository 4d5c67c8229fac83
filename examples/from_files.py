"""From files to saved vectors, link recommendations and free-text search.

Reads the small synthetic network in recipes/ (dishes, and which are served together). Writes to the current directory.
"""

from pathlib import Path

from nrl_fast import MRNR, Embedding, Network, load_model

directory = Path(__file__).parent / "recipes"
network = Network.read(directory / "served-with.csv", text=directory / "dishes.tsv")
model = MRNR(n_components=16, random_state=0).fit(network)
model.to_embedding().save("dishes.npy")
model.save("dishes.model")

# Later, perhaps in another program.
embedding = Embedding.load("dishes.npy")
print("New to serve with dal:", [dish for dish, _ in embedding.similar("dal", k=2, exclude_edges=network)])

(query,) = load_model("dishes.model").embed_texts(["something with basil and olive oil"])
print("With basil and olive oil:", [dish for dish, _ in embedding.similar(query, k=2)])

embedding.export("dishes.parquet")
