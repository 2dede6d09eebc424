"""Types and rules that every layer shares. Only `blueprints.manifest_in` touches the file system."""
