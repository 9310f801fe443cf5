"""Running a federation across hosts on Flower's deployment runtime."""
