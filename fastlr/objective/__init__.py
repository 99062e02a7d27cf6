"""What is minimised: losses, the penalty, the problem and its derivatives."""
