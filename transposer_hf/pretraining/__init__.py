"""The parts of `pretrain`: objectives, packed batches and model sizes."""
