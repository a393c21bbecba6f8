"""`compare`: its variants, its runs and what it measures on them."""
