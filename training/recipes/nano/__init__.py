"""How `nano` is made: its text, the teacher's stored states, its first weights and its training."""
