"""Files that survive a crash, carry a version and show damage."""
