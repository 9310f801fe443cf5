"""A run, from its settings to its model and its report."""
