"""What one job teaches about the next: template statistics, learned memory and bad nodes."""
