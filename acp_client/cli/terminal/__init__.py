"""What a person sees and types while a turn runs."""
