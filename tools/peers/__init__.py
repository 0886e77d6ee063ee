"""Runs other people's checkouts on this machine, for the parity tests and the benchmark."""
