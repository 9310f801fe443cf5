"""Attacks that rebuild images from a capture."""
