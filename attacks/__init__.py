"""Attacks on a capture. They see what the server saw, and nothing else."""
