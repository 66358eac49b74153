inputs:
  x: {values: [[[3, 6, 12, 24, 48]]]}
op: max_pool
cases:
  - name: the stride is the kernel by default
    matrix: {dtype: [float32, bfloat16, int8]}
    inputs: {x: {dtype: $dtype, values: [[[[1, 5, 2, 0, 9], [3, 4, 8, 7, 9]]]]}}
    args: {kernel: 2}
    expect: {values: [[[[5, 8]]]], dtype: $dtype}

  - name: padding never wins
    inputs: {x: {values: [[[-3, -1, -4, -5]]]}}
    args: {kernel: 2, padding: 1}
    expect: {values: [[[-3, -1, -5]]]}

  - name: an element that wins two windows gets both gradients
    inputs: {x: {values: [[[1, 7, 2, 3]]]}}
    args: {kernel: 2, stride: 1}
    grad: {values: [[[1, 10, 100]]]}
    expect: {values: [[[7, 7, 3]]], grad: {x: [[[0, 11, 0, 100]]]}}

  - name: dilation skips elements
    inputs: {x: {values: [[[1, 9, 2, 8, 3]]]}}
    args: {kernel: 2, stride: 1, dilation: 2}
    expect: {values: [[[2, 9, 3]]]}

  - name: ceil_mode keeps a window that overhangs
    args: {kernel: 2, ceil_mode: true}
    expect: {values: [[[6, 24, 48]]]}

  - name: ceil_mode starts no window past the end
    inputs: {x: {values: [[[1, 2]]]}}
    args: {kernel: 1, stride: 2, ceil_mode: true}
    expect: {values: [[[1]]]}

  - name: NaN wins in either place
    inputs: {x: {values: [[[[nan, 1, 2, nan, 3, 4]]]]}}
    args: {kernel: [1, 2]}
    expect: {values: [[[[nan, nan, 4]]]]}

  - name: the mean of each window
    op: avg_pool
    matrix: {dtype: [float32, float16]}
    inputs: {x: {dtype: $dtype, values: [[[[1, 5, 2, 0, 9], [3, 4, 8, 7, 9]]]]}}
    args: {kernel: 2}
    expect: {values: [[[[3.25, 4.25]]]], dtype: $dtype}

  - name: padding counts by default
    op: avg_pool
    args: {kernel: 3, stride: 2, padding: 1}
    expect: {values: [[[3, 14, 24]]]}

  - name: padding that does not count, with gradients
    op: avg_pool
    args: {kernel: 3, stride: 2, padding: 1, count_include_pad: false}
    grad: {values: [[[2, 30, 200]]]}
    expect: {values: [[[4.5, 14, 36]]], grad: {x: [[[1, 11, 10, 110, 100]]]}}

  - name: what overhangs the padding never counts
    op: avg_pool
    note: The last window holds 24, one place of padding, and one beyond it.
    inputs: {x: {values: [[[3, 6, 12, 24]]]}}
    args: {kernel: 3, stride: 2, padding: 1, ceil_mode: true}
    expect: {values: [[[3, 14, 12]]]}

  - name: a divisor in place of the count
    op: avg_pool
    inputs: {x: {values: [[[[1, 2], [4, 8]]]]}}
    args: {kernel: 2, divisor_override: 3}
    expect: {values: [[[[5]]]]}

  - name: boxes overlap where the sizes do not divide
    op: adaptive_avg_pool
    note: The boxes are the elements 0 to 1, 1 to 3, and 3 to 4.
    args: {output_size: 3}
    grad: {values: [[[2, 30, 200]]]}
    expect: {values: [[[4.5, 14, 36]]], grad: {x: [[[1, 11, 10, 110, 100]]]}}

  - name: a result that is larger than the input
    op: adaptive_avg_pool
    inputs: {x: {values: [[[2, 4]]]}}
    args: {output_size: 3}
    expect: {values: [[[2, 3, 4]]]}

  - name: each axis has its own size
    op: adaptive_avg_pool
    inputs: {x: {values: [[[[1, 5, 2, 0], [3, 4, 8, 7]]]]}}
    args: {output_size: [1, 2]}
    expect: {values: [[[[3.25, 4.25]]]]}

  - name: a plane whose sum is beyond float16
    op: adaptive_avg_pool
    inputs: {x: {dtype: float16, shape: [1, 1, 16, 16], fill: 1000}}
    args: {output_size: 1}
    expect: {values: [[[[1000]]]]}

  - name: boxes of equal size share the gradient
    op: adaptive_avg_pool
    inputs: {x: {values: [[[1, 3, 5, 9]]]}}
    args: {output_size: 2}
    grad: {values: [[[2, 6]]]}
    expect: {values: [[[2, 7]]], grad: {x: [[[1, 1, 3, 3]]]}}
