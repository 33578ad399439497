"""The work of each command, in a file of the same name as the one in `commands` that has its flags."""
