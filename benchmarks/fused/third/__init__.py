"""A third corpus, of other formulas than the first two. It too was written without sight of the probes."""
