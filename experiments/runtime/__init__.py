"""Starting Flower's and Ray's processes privately, and ending them."""
