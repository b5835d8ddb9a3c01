"""Trainers of the auxiliary face networks. Run `python -m scripts.face_training.locator --help` in a clone."""
