"""The crash campaign. docs/internals/testing.md says how to run it and what it judges."""
