"""numba kernels. They do no bounds checking, so callers must pass valid arrays."""
