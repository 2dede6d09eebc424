"""Starting and stopping workers, and keeping their files where they can reach them."""
