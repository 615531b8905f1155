"""Coverage-guided fuzzing of everything that the library reads from outside."""
