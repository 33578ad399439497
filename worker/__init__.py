"""The processes: control worker, node agent and embedded stack."""
