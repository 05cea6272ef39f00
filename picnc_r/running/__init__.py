"""What every command shares: options, journal, workers and results."""
