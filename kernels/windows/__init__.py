"""Convolution, pooling, resampling and padding."""

__all__: list[str] = []
