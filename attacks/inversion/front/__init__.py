"""Matching the gradients of a model's first blocks, with the rest of the model left out."""
