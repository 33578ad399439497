"""Lets other tools' pipelines and scripts run unedited, through the public client."""
