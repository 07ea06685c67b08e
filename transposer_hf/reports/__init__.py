"""What the commands print and publish: tables and model cards."""
