"""Datasets: listed by a source, decoded once into a cache, then split and partitioned."""
