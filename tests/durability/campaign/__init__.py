"""The crash campaign. docs/testing.md says how to run it and what it judges."""
