"""Self-contained HTML reports. Templates are Python strings: a Flower bundle drops HTML."""
