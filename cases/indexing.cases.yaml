cases:
  - name: rows by index, and a gradient that adds up repeats
    op: embedding
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[1, 2], [3, 4], [5, 6]]}
      index: {dtype: int64, values: [[2, 0], [2, 2]]}
    grad: {values: [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]}
    expect:
      values: [[[5, 6], [1, 2]], [[5, 6], [5, 6]]]
      grad: {x: [[3, 4], [0, 0], [13, 16]]}

  - name: a transposed table, and int32 indices
    op: embedding
    inputs:
      x: {layout: transposed, values: [[1, 2], [3, 4], [5, 6]]}
      index: {dtype: int32, values: [1, 2, 0]}
    expect: {values: [[3, 4], [5, 6], [1, 2]]}

  - name: the padding row is read, but gets no gradient
    op: embedding
    matrix: {padding: [1, -1]}
    inputs:
      x: {values: [[1, 2], [3, 4]]}
      index: {dtype: int64, values: [1, 0, 1]}
    args: {padding_idx: $padding}
    expect:
      values: [[3, 4], [1, 2], [3, 4]]
      grad: {x: [[1, 1], [0, 0]]}

  - name: NaN in a row that no index names
    op: embedding
    inputs:
      x: {values: [[nan, inf], [3, 4]]}
      index: {dtype: int64, values: [1]}
    expect: {values: [[3, 4]]}

  - name: an index past the table
    op: embedding
    dialect: {index_range: error}
    inputs:
      x: {values: [[1, 2], [3, 4]]}
      index: {dtype: int64, values: [2]}
    expect: {error: argument}

  - name: along the last axis, and a gradient that adds up repeats
    op: take_along_axis
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[10, 20, 30], [40, 50, 60]]}
      y: {dtype: int64, values: [[2, 2], [1, 0]]}
    grad: {values: [[1, 2], [3, 4]]}
    expect:
      values: [[30, 30], [50, 40]]
      grad: {x: [[0, 0, 3], [4, 3, 0]]}

  - name: down the columns
    op: take_along_axis
    matrix: {dtype: [float32, int64], layout: [contiguous, transposed]}
    inputs:
      x: {dtype: $dtype, layout: $layout, values: [[10, 20, 30], [40, 50, 60]]}
      y: {dtype: int64, values: [[1, 0, 1]]}
    args: {axis: 0}
    expect: {values: [[40, 20, 60]]}

  - name: the indices broadcast, and may count from the end
    op: take_along_axis
    inputs:
      x: {values: [[10, 20, 30], [40, 50, 60]]}
      y: {dtype: int64, values: [[-1, 0]]}
    expect: {values: [[30, 10], [60, 40]]}

  - name: repeats add up, and the gradients
    op: scatter_add
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[10, 20], [30, 40]]}
      index: {dtype: int64, values: [[0, 1], [0, 0], [1, 1]]}
      source: {dtype: $dtype, values: [[1, 2], [3, 4], [5, 6]]}
    grad: {values: [[1, 2], [3, 4]]}
    expect:
      values: [[14, 24], [35, 48]]
      grad: {x: [[1, 2], [3, 4]], source: [[1, 4], [1, 2], [3, 4]]}

  - name: along the last axis
    op: scatter_add
    matrix: {dtype: [float32, int32]}
    inputs:
      x: {dtype: $dtype, values: [[10, 20, 30], [40, 50, 60]]}
      index: {dtype: int64, values: [[2, 2], [0, 1]]}
      source: {dtype: $dtype, values: [[1, 2], [3, 4]]}
    args: {axis: -1}
    expect: {values: [[10, 20, 33], [43, 54, 60]]}

  - name: infinities meet only at their own place
    op: scatter_add
    inputs:
      x: {values: [0, 0, 5]}
      index: {dtype: int64, values: [0, 0, 1]}
      source: {values: [inf, -inf, inf]}
    expect: {values: [nan, inf, 5]}
