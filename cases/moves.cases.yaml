x-matrix: &matrix [[1, 2, 3], [4, 5, 6]]
cases:
  - name: in row-major order, whatever the layout
    op: reshape
    matrix: {layout: [contiguous, transposed]}
    inputs:
      x: {layout: $layout, values: *matrix}
    args: {shape: [3, -1]}
    expect: {values: [[1, 2], [3, 4], [5, 6]]}

  - name: the gradient has the input's shape
    op: reshape
    inputs:
      x: {values: *matrix}
    args: {shape: [6]}
    grad: {values: [6, 5, 4, 3, 2, 1]}
    expect: {grad: {x: [[6, 5, 4], [3, 2, 1]]}}

  - name: another number of elements
    op: reshape
    inputs:
      x: {values: *matrix}
    args: {shape: [4, 2]}
    expect: {error: shape}

  - name: each new axis names the old one
    op: permute_dims
    note: A cycle of three axes is not its own inverse.
    matrix: {dtype: [float32, int64]}
    inputs:
      x: {dtype: $dtype, values: [*matrix]}
    args: {axes: [2, 0, 1]}
    expect: {values: [[[1, 4]], [[2, 5]], [[3, 6]]]}

  - name: the gradient takes the inverse order
    op: permute_dims
    inputs:
      x: {shape: [2, 2, 2], fill: 0}
    args: {axes: [2, 0, 1]}
    grad: {shape: [2, 2, 2], fill: arange}
    expect: {grad: {x: [[[0, 4], [1, 5]], [[2, 6], [3, 7]]]}}

  - name: an axis named twice
    op: permute_dims
    inputs:
      x: {values: *matrix}
    args: {axes: [0, 0]}
    expect: {error: axis}

  - name: rows after rows, past an empty part
    op: concat
    matrix: {dtype: [float32, int64]}
    inputs:
      x: {dtype: $dtype, layout: transposed, values: *matrix}
      y: {dtype: $dtype, shape: [0, 3], values: []}
      z: {dtype: $dtype, values: [[7, 8, 9]]}
    expect: {values: [[1, 2, 3], [4, 5, 6], [7, 8, 9]]}

  - name: along the last axis, and the gradients
    op: concat
    inputs:
      x: {values: *matrix}
      y: {values: [[7], [8]]}
    args: {axis: -1}
    grad: {shape: [2, 4], fill: arange}
    expect:
      values: [[1, 2, 3, 7], [4, 5, 6, 8]]
      grad: {x: [[0, 1, 2], [4, 5, 6]], y: [[3], [7]]}

  - name: the other sizes must agree
    op: concat
    inputs:
      x: {values: *matrix}
      y: {values: [[7, 8]]}
    expect: {error: shape}

  - name: a step that does not divide the length, and the gradient
    op: slice
    inputs:
      x: {values: [0, 1, 2, 3, 4, 5]}
    args: {start: 1, step: 2}
    grad: {values: [7, 8, 9]}
    expect:
      values: [1, 3, 5]
      grad: {x: [0, 7, 0, 8, 0, 9]}

  - name: ends count from the end, and are clamped
    op: slice
    matrix: {dtype: [float32, int64]}
    inputs:
      x: {dtype: $dtype, values: *matrix}
    args: {axis: 1, start: -100, stop: -1}
    expect: {values: [[1, 2], [4, 5]]}

  - name: backward
    op: slice
    inputs:
      x: {values: [0, 1, 2, 3, 4]}
    args: {step: -2}
    expect: {values: [4, 2, 0]}

  - name: a stop before the start
    op: slice
    inputs:
      x: {values: *matrix}
    args: {axis: 1, start: 2, stop: 1}
    expect: {shape: [2, 0]}

  - name: along a new axis and one of size 1
    op: broadcast_to
    matrix: {dtype: [float32, int64]}
    inputs:
      x: {dtype: $dtype, values: [[1], [2]]}
    args: {shape: [2, 2, 3]}
    expect: {values: [[[1, 1, 1], [2, 2, 2]], [[1, 1, 1], [2, 2, 2]]]}

  - name: the gradient adds up the copies
    op: broadcast_to
    inputs:
      x: {values: [[1], [2]]}
    args: {shape: [2, 2, 3]}
    grad: {shape: [2, 2, 3], fill: arange}
    expect: {grad: {x: [[24], [42]]}}

  - name: only a size of 1 stretches
    op: broadcast_to
    inputs:
      x: {values: [1, 2]}
    args: {shape: [4]}
    expect: {error: shape}
