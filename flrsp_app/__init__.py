"""Entry points, wiring only: the ServerApp, the ClientApp and the command line."""
