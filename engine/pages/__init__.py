"""What the Temporal UI shows of each workflow, in Markdown."""
