"""What a scripted agent is told to do: plain data, and its JSON form."""
