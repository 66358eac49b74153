"""What a call is: dtypes, signatures, tensors, layouts and dialects."""
