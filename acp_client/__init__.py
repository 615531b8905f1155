"""A client for the Agent Client Protocol."""
