"""The names in a sealed reply."""

RECORD, HEADER = "flrsp.sealed", "flrsp.envelope"
WORDS, ENVELOPE = "words", "envelope"
CHECKPOINT = "checkpoint"
"""In both records, where the server asked for one."""
