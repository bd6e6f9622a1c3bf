"""What runs on the board. It never imports `harness`, and runs on Python 3.9 to 3.14."""
