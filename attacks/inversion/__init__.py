"""Attacks that rebuild images: one file or folder for each."""
