"""Linear-time, attention-free text encoders for Hugging Face transformers."""
