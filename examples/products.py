"""From data frames of products and co-purchases to vectors, neighbours, a plot and a vector for a new product.

Requires pandas. Writes products.png to the current directory.
"""

import numpy as np
import pandas as pd

from nrl_fast import MRNR

# Synthetic data: descriptions use their department's words, and most co-purchases are within a department.
WORDS = {
    "kitchen": "steel pan knife pot kettle whisk oven bowl lid blender large small",
    "garden": "steel spade hose seeds rake shears soil pot lawn fence large small",
    "camping": "tent stove torch rope sleeping bag compass knife flask map large small",
}
rng = np.random.default_rng(0)
products = pd.DataFrame({"id": [f"p{i}" for i in range(300)], "department": np.repeat(list(WORDS), 100)})
products["description"] = [" ".join(rng.choice(WORDS[name].split(), 4, replace=False)) for name in products.department]
sources = rng.integers(300, size=1500)
targets = np.where(
    rng.random(1500) < 0.9, sources // 100 * 100 + rng.integers(100, size=1500), rng.permutation(sources)
)
bought_together = pd.DataFrame({"source": products.id.array[sources], "target": products.id.array[targets]})

model = MRNR(n_components=32, random_state=0).fit(bought_together, nodes=products[["id", "description"]])
embedding = model.to_embedding()
catalogue = products.set_index("id")

print("Like p0:", catalogue.description["p0"])
for product, score in embedding.similar("p0", k=3):
    print(f"  {product} {score:.2f} {catalogue.department[product]}: {catalogue.description[product]}")

embedding.plot("products.png", labels=catalogue.department)

new_product = pd.DataFrame({"id": ["p300"], "description": ["Two-person tent with a sleeping bag"]})
vector = model.transform(nodes=new_product)[0]
print("The new product belongs in:", catalogue.department[embedding.similar(vector, k=1)[0].id])
