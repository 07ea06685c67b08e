"""Opening, saving and publishing models."""
