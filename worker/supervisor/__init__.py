"""The process that watches one attempt, and outlives the agent."""
