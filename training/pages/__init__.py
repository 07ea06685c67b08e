"""The tables, plots and cards that `training.pages` makes of the recorded results."""
