"""A real site: what it agrees to, what it remembers, and what it records."""
