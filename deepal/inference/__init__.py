"""A model's passes over many items: chunks, committees, predictions and embeddings."""
