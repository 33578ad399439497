"""One pool's state machine and the messages that drive it."""
