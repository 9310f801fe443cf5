"""The span attack, which fits images to the rows of weight gradients."""
