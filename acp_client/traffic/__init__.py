"""What passed between any editor and its agent: tapped, drawn as a timeline, and compared."""
