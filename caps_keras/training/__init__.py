"""Recipes, callbacks and resumable runs."""
