"""Building a model, and holding its tensors in one flat vector."""
