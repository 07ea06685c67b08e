"""Training: the run folder, the budget, and the Trainer."""
