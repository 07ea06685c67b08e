"""Speed and memory beside BERT. Run each as `python -m benchmarks.NAME`, on an idle machine."""
