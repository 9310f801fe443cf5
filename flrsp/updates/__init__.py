"""What a client uploads, how it travels, and how a round adds it up."""
