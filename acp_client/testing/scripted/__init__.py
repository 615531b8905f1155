"""The agent that carries a script out: agent > server > perform > methods > job > peer."""
