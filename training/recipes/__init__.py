"""The scripts that make checkpoints."""
