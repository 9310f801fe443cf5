"""What the server, the clients and the attacks share. Nothing here imports Flower."""
