"""Where Flower's older API, that of `NumPyClient`, keeps things in a message."""

ARRAYS = "fitres.parameters"
METRICS = "fitres.metrics"
EXAMPLES = "num_examples"
HEADER_PREFIX = "flrsp."
"""A reply there has no room for further records, so an update's header goes among its metrics."""
