"""The built-in engines. They are ordinary plugins, found through their entry points."""
