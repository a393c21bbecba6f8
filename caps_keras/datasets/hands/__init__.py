"""The stage that finds a hand in a picture, and gives its 21 landmarks."""
