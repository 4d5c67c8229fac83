"""Blockwise linear algebra on row-partitioned matrices: products, diffusion, subspaces and top-k search."""
