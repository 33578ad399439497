"""What users are told about jobs and fleets: sentences, accounts, tables and checks."""
