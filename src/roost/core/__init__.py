"""Types and rules that every floor shares. Only `disk` and `blueprints.manifest_in` touch the file system."""
