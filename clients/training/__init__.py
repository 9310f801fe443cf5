"""One round of local work: batches, FedSGD, FedAvg and DP-SGD."""
