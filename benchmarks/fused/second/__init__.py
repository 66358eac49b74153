"""A second corpus, of other formulas than the first. It too was written without sight of the probes."""
