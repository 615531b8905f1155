"""The three event loops that the engine runs on, and the driver that feeds it on each."""
