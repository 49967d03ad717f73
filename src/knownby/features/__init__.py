"""Point-in-time columns."""
