"""Expanding an experiment's plan to runs, training them, and collecting their results."""
