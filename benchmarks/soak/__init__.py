"""The soak: very many turns, against agents and callers that misbehave at random."""
