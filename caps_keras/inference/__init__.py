"""From a trained model and images to scores, decisions and exported files."""
