"""Attacks that tell which of some candidate images were in an update."""
