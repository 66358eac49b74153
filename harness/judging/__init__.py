"""From an expectation and a reply to a verdict, its cause, and the known fault that explains it."""
