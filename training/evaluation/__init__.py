"""The scripts that score models."""
