"""Every decision, as pure code. Time and seeds are arguments."""
