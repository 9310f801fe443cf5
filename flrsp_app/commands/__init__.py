"""The commands of `flrsp`. Heavy imports wait until the input has been accepted."""
