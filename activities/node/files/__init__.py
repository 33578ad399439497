"""The files that an agent and its supervisors share. Only the standard library is used here."""
