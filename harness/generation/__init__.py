"""Making cases: fills, probes, fuzzing and shrinking."""

DEPTHS = ("quick", "standard", "deep")  # here, so that checking one does not load the probes
