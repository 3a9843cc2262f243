"""Requests under crashes, reloads and disconnects: see docs/faults.md."""
