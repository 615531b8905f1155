"""The outcome of a check, and the forms in which it is shown and stored."""
