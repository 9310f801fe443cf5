"""What attacks share: hooks into the model, priors, labels and linear algebra."""
