"""What every command shares: its options, tasks, engine, results and report."""
