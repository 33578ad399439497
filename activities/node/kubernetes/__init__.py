"""Runs attempts as pods. All but `options` needs the `kubernetes` extra."""
