"""What carries a connection's bytes. Nothing here knows JSON-RPC."""
