"""The client APIs. Values in, values out: nothing here does I/O or reads a clock."""
