"""The ledger and the files that it names."""
