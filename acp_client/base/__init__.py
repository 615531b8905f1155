"""What every layer needs: limits, timer settings, safe text and ways to wait."""
