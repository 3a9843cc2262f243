"""Shunter against its peers, by turns, on the same weights, threads and CPU instructions."""
