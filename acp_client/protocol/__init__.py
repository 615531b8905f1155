"""The wire model, its converter, and all that differs between protocol versions."""
