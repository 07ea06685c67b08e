"""The commands as typed functions, one module each, over one `Trainer`."""
