"""Node profiles: what smoothing over undirected edges loses, added to the vectors of MRNR and DANRL."""
