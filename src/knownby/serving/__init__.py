"""Keep a model in service: load it, score batches, follow its performance, and replace it."""
