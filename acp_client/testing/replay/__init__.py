"""The agent that plays a recording back."""
