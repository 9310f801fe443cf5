"""The server side: aggregation, the Flower strategies, checkpoints and evaluation."""
