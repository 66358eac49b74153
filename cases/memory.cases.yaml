# Where tensors lie in memory. The answer never depends on that, so each group has one set of values.
cases:
  - name: rows of a view
    op: sum
    matrix: {layout: [sliced, far, custom]}
    inputs: {x: {values: [[1, 2, 4], [8, 16, 32], [3, 5, 9], [-1, -6, 20], [7, 0, 11]], layout: $layout}}
    args: {axis: 1}
    expect: {values: [7, 56, 17, 13, 18]}

  - name: columns of a view
    op: amax
    matrix: {layout: [sliced, far, custom]}
    inputs: {x: {values: [[1, 2, 4], [8, 16, 3], [9, 5, 9], [-1, 26, 20], [7, 0, 31]], layout: $layout}}
    args: {axis: 0}
    expect: {values: [9, 26, 31]}

  - name: a destination that is a view
    op: cumsum
    matrix: {layout: [sliced, far, custom]}
    inputs: {x: {values: [[1, 2], [4, 8], [3, 6], [5, -7], [9, 1]]}}
    args: {axis: 1}
    out: {layout: $layout}
    expect: {values: [[1, 3], [4, 12], [3, 9], [5, -2], [9, 10]]}

  - name: an upstream that is a view
    op: cumsum
    matrix: {layout: [sliced, far, custom]}
    inputs: {x: {shape: [3, 2], fill: 1}}
    args: {axis: 1}
    grad: {values: [[1, 2], [4, 8], [3, 6]], layout: $layout}
    expect: {grad: {x: [[3, 2], [12, 8], [9, 6]]}}

  - name: the first heads of a packed tensor
    op: softmax
    inputs: {x: {shape: [2, 2, 5], fill: normal, strides: [30, 5, 1]}}
    args: {axis: -1}

  - name: an axis of size 1 with any stride
    op: layer_norm
    matrix: {stride: [0, 1, 3, 11]}
    inputs: {x: {shape: [3, 1, 2], values: [1, 3, 10, 6, -2, 2], strides: [2, $stride, 1]}}
    args: {eps: 0}
    expect: {values: [[[-1, 1]], [[1, -1]], [[-1, 1]]]}

  - name: a row and a column with any stride across them
    op: matmul
    matrix: {stride: [0, 1, 2, 9]}
    inputs:
      x: {values: [[1, 2, 3]], strides: [$stride, 1]}
      y: {values: [[4], [5], [7]], strides: [1, $stride]}
    expect: {values: [[35]]}

  - name: windows that overlap
    op: mean
    inputs: {x: {values: [[2, 4, 9], [4, 9, 5], [9, 5, 1]], strides: [1, 1]}}
    args: {axis: 1}
    expect: {values: [5, 6, 5]}

  - name: in place
    op: cumsum
    matrix: {layout: [contiguous, transposed]}
    inputs: {x: {values: [[1, 2, 4], [8, 16, 32]], layout: $layout}}
    args: {axis: 1}
    out: x
    expect: {values: [[1, 3, 7], [8, 24, 56]]}

  - name: in place
    op: softmax
    inputs: {x: {shape: [3, 37], fill: normal}}
    args: {axis: 1}
    out: x

  - name: in place on either term
    op: scaled_sum
    matrix: {term: ["xs[0]", "xs[1]"]}
    inputs: {xs: [{values: [1, 2, 3]}, {values: [10, 30, 50]}]}
    args: {scales: [3, 0.5]}
    out: $term
    expect: {values: [8, 21, 34]}

  - name: in place on a factor
    op: matmul
    matrix: {factor: [x, y]}
    inputs: {x: {values: [[1, 2], [3, 5]]}, y: {values: [[2, 1], [4, 7]]}}
    out: $factor
    expect: {values: [[10, 15], [26, 38]]}
