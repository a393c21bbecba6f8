"""What determines a run: its model, its data and its recipe."""
