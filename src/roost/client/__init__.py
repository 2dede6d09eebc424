"""The Python client, which every other face is built on."""
