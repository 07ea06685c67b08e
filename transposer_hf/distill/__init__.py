"""The steps of `convert`: open the teacher, copy its weights, distil, and measure."""
