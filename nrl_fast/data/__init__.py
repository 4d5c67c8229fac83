"""The core data types, `Network`, `Embedding` and `Labels`, which validate their input on construction."""
