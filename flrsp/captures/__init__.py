"""What the server knew about an update and, apart from that, the images behind it."""
