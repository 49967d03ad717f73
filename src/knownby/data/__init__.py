"""Table loading, panels, labels and point-in-time datasets."""
