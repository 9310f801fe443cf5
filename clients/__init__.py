"""The client side: batches, local training and the upload."""
