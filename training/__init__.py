"""The scripts behind every published result. Run each as `python -m training.NAME`."""
