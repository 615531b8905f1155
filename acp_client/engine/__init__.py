"""An agent, its sessions and their turns, as plain objects. No I/O and no event loop."""
