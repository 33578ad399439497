"""An array's state machine, which makes its indices into jobs and packs."""
