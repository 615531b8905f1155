"""Traffic as data that rules can read. No I/O, and no judgement."""
