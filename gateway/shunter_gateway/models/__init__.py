"""Which models there are, what their names mean, and when they are loaded."""
