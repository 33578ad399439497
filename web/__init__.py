"""The web page for jobs, sweeps and the fleet. It stands on the public client, and stores nothing."""
