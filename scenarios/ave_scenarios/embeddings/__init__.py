"""`ave embeddings`: the experiment of Circle Relationship Embedding."""
