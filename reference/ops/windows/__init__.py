"""Convolution, pooling, resampling and padding."""
