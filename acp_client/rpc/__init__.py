"""JSON-RPC with timers. It knows nothing of ACP: a session is an opaque key."""
