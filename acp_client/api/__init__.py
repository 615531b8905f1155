"""What users hold, written once for trio and asyncio. `sync` is a facade over it."""
