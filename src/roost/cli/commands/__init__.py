"""The commands, one module for each group, and the options and prompts that they share."""
