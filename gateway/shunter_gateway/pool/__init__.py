"""Running engines: which are loaded within the memory budget, and whose request goes to which."""
