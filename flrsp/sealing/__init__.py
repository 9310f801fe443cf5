"""Sealed sums: the server adds up values that only the sites can read.

It is the additive stream cipher of Castelluccia, Mykletun and Tsudik (2005) under a secret that
the sites share, with a linear tag so that the server cannot alter a sum. docs/security.md says
what that gives, and what it does not.
"""
