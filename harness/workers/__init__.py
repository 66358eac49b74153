"""The processes in which libraries run, and the messages that they exchange."""
