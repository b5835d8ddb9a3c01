"""Image streams, crops and random masks."""
