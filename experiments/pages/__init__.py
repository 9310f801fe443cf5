"""The frame, charts and pictures that all HTML reports share."""
