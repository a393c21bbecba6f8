"""The page of `caps-keras serve`."""
