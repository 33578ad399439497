"""One attempt on a node: the messages about it, its lease and variables, and what the node decides alone."""
