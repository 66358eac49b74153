# With filters of 1, 10 and 100, each digit of a result shows which element met which tap.
x-line: &line
  x: {values: [[[1, 2, 3, 4, 5]]]}
  weight: {values: [[[100, 10, 1]]]}
x-pair: &pair
  x: {values: [[[1, 2]]]}
  weight: {values: [[[1, 10, 100]]]}
op: conv
cases:
  - name: the filter is not flipped
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[[1, 2, 3, 4]]]}
      weight: {dtype: $dtype, values: [[[10, 1]]]}
    expect: {values: [[[12, 23, 34]]], dtype: $dtype}

  - name: a stride and padding, with gradients
    inputs: {<<: *line, bias: {values: [0.5]}}
    args: {stride: 2, padding: 1}
    grad: {values: [[[1, 2, 3]]]}
    expect:
      values: [[[12.5, 234.5, 450.5]]]
      grad: {x: [[[10, 201, 20, 302, 30]]], weight: [[[16, 22, 10]]], bias: [6]}

  - name: dilation spreads the taps
    inputs: *line
    args: {dilation: 2, padding: 1}
    expect: {values: [[[24, 135, 240]]]}

  - name: an element that no window reaches has no gradient
    inputs: *line
    args: {stride: 3}
    expect: {values: [[[123]]], grad: {x: [[[100, 10, 1, 0, 0]]]}}

  - name: each axis has its own stride and padding
    inputs:
      x: {values: [[[[1, 2, 3], [4, 5, 6]]]]}
      weight: {values: [[[[1000, 100], [10, 1]]]]}
    args: {stride: [2, 1], padding: [1, 0]}
    expect: {values: [[[[12, 23], [4500, 5600]]]]}

  - name: adjacent channels form a group
    matrix: {layout: [contiguous, nhwc]}
    inputs:
      x: {shape: [1, 4, 1, 2], values: [1, 2, 3, 4, 5, 6, 7, 8], layout: $layout}
      weight: {shape: [4, 2, 1, 1], values: [10, 1, 1, 10, 10, 1, 1, 10]}
    args: {groups: 2}
    expect: {shape: [1, 4, 1, 2], values: [13, 24, 31, 42, 57, 68, 75, 86]}

  - name: three spatial axes
    inputs:
      x: {shape: [1, 1, 2, 2, 2], values: [1, 2, 3, 4, 5, 6, 7, 8]}
      weight: {shape: [1, 1, 2, 1, 1], values: [10, 1]}
    expect: {shape: [1, 1, 1, 2, 2], values: [15, 26, 37, 48]}

  - name: 300 channels of ones in bfloat16
    inputs:
      x: {dtype: bfloat16, shape: [1, 300, 1], fill: 1}
      weight: {dtype: bfloat16, shape: [1, 300, 1], fill: 1}
    expect: {values: [[[300]]]}

  - name: the channels do not agree
    inputs: {x: {shape: [1, 3, 4], fill: 1}, weight: {shape: [2, 2, 1], fill: 1}}
    expect: {error: shape}

  - name: each element adds the filter to the result
    op: conv_transpose
    inputs: *pair
    expect: {values: [[[1, 12, 120, 200]]]}

  - name: a stride, and padding that cuts, with gradients
    op: conv_transpose
    note: Before the cut it is [1, 10, 102, 20, 200].
    inputs: {<<: *pair, bias: {values: [0.5]}}
    args: {stride: 2, padding: 1}
    grad: {values: [[[1, 2, 3]]]}
    expect:
      values: [[[10.5, 102.5, 20.5]]]
      grad: {x: [[[210, 32]]], weight: [[[4, 7, 2]]], bias: [6]}

  - name: output_padding gives back what padding cut
    op: conv_transpose
    inputs: *pair
    args: {stride: 2, padding: 1, output_padding: 1}
    expect: {values: [[[10, 102, 20, 200]]]}

  - name: a place that no tap reaches holds the bias
    op: conv_transpose
    inputs: {x: {values: [[[1, 2]]]}, weight: {values: [[[1, 10]]]}, bias: {values: [0.5]}}
    args: {stride: 3, dilation: 2}
    expect: {values: [[[1.5, 0.5, 10.5, 2.5, 0.5, 20.5]]]}

  - name: the first axis of the weight is the input's channel
    op: conv_transpose
    inputs:
      x: {shape: [1, 4, 1, 1], values: [1, 2, 3, 4]}
      weight: {shape: [4, 2, 1, 1], values: [10, 0, 1, 100, 10, 0, 1, 100]}
    args: {groups: 2}
    expect: {shape: [1, 4, 1, 1], values: [12, 200, 34, 400]}

  - name: the gradients of a filter of 2 x 2
    op: conv
    inputs:
      x: {values: [[[[1, 2, 3], [4, 5, 6]]]]}
      weight: {values: [[[[1, 0], [2, -1]]]]}
    grad: {values: [[[[1, 10]]]]}
    expect:
      values: [[[[4, 6]]]]
      grad: {x: [[[[1, 10, 0], [2, 19, -10]]]], weight: [[[[21, 32], [54, 65]]]]}
