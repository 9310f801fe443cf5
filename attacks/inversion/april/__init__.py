"""APRIL, which solves for the input of a vision transformer."""
