"""Making cases: fills, probes, fuzzing and shrinking."""
