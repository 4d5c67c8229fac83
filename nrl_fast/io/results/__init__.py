"""Writers and readers of result files: embeddings, models, tables and walks."""
