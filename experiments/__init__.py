"""Launching runs, audits, studies and benchmarks, and their reports."""
