"""Random calls. Hypothesis draws them, and each draw yields many variants."""
