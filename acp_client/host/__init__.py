"""What the agent may ask of us: permissions, files, search, terminals and elicitation."""
