"""`roost import nanobot`. Only `importer` and `placing` write anything; the other modules read nanobot's files."""
