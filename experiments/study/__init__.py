"""Grids of runs and audits."""
