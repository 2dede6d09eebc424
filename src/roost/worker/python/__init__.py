"""The `python` kind: an instance of a person's own class, living in the worker's process."""
