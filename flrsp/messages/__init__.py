"""What the server and a client say to each other, and how a site knows who said it."""
