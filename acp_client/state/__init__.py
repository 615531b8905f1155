"""Updates folded into what a UI draws, and into a turn's result. No I/O."""
