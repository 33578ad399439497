"""What `mulligan doctor` asks of a fleet, and what it makes of the answers."""
