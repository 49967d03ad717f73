"""From a dataset to a stored model: folds, feature selection, fits and their evaluation."""
