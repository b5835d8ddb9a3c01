"""Released names, the saved layout, cards, downloads and uploads. It knows directories, and no model class."""
