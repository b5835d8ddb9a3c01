"""Labels for the subject segmenter, its network, and its trainer."""
