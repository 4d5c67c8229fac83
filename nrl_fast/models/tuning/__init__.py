"""Self-supervised selection of damping factors, feature group weights and relation weights."""
