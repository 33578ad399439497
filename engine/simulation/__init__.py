"""The real engine with no server and no clock, for `explain` and `simulate`."""
