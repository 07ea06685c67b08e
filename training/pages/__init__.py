"""The tables, plots and cards that `training.cards` makes of the recorded results."""
