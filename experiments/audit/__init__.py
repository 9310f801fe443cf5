"""Attacking captures, scoring the results and reaching a verdict."""
