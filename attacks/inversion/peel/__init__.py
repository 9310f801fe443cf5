"""The peeling attack, which recovers a convolutional net's feature maps, last layer first."""
