"""Many fits on one matrix: classes, labels, targets, paths and folds."""
