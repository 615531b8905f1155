"""Starting, confining and stopping a tree of processes."""
