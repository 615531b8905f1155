"""What `sync` and `aio` share: the trio thread, and the ways to and from it."""
