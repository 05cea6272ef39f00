"""What the breeding commands say and draw."""
