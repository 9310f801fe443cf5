"""What a client does to its vector before it leaves."""
