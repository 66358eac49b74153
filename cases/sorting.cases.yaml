cases:
  - name: each row, and a gradient that follows its element
    op: sort
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[3, -1, 2], [-inf, inf, -4]]}
    grad: {values: [[1, 2, 3], [4, 5, 6]]}
    expect:
      values: [[-1, 2, 3], [-inf, -4, inf]]
      grad: {x: [[3, 1, 2], [4, 6, 5]]}

  - name: descending down the columns
    op: sort
    matrix: {dtype: [float32, int32, uint8]}
    inputs:
      x: {dtype: $dtype, values: [[0, 200], [7, 0], [3, 9]]}
    args: {axis: 0, descending: true}
    expect: {values: [[7, 200], [3, 9], [0, 0]]}

  - name: NaN is greatest, whatever its sign
    op: sort
    dialect: {nan_order: greatest}
    inputs:
      x: {values: [nan, inf, -nan, 1]}
    expect: {values: [1, inf, nan, nan]}

  - name: ties keep their order
    op: argsort
    matrix: {dtype: [float32, bfloat16, int64]}
    inputs:
      x: {dtype: $dtype, values: [2, 1, 2, 1, 0]}
    expect: {values: [4, 1, 3, 0, 2], dtype: int64}

  - name: ties keep their order when descending too
    op: argsort
    inputs:
      x: {values: [2, 1, 2, 1, 0]}
    args: {descending: true}
    expect: {values: [0, 2, 1, 3, 4]}

  - name: the two zeros tie
    op: argsort
    inputs:
      x: {values: [0, -0.0, 0, -1]}
    expect: {values: [3, 0, 1, 2]}

  - name: the least integer has no negative
    op: argsort
    inputs:
      x: {dtype: int8, values: [0, -128, 127]}
    args: {descending: true}
    expect: {values: [2, 0, 1]}

  - name: integers that a float64 would merge
    op: argsort
    inputs:
      x: {dtype: int64, values: [9007199254740993, 9007199254740992]}
    expect: {values: [1, 0]}

  - name: the greatest in order, and their gradient
    op: topk
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[3, 9, 1, 7], [-4, -3, -8, -1]]}
    args: {k: 2}
    grad: {values: [[1, 2], [3, 4]]}
    expect:
      values: [[9, 7], [-1, -3]]
      indices: [[1, 3], [3, 1]]
      grad: {x: [[0, 1, 0, 2], [0, 4, 0, 3]]}

  - name: the least down the columns
    op: topk
    matrix: {dtype: [float32, int32]}
    inputs:
      x: {dtype: $dtype, values: [[5, 0], [1, 8], [3, -2]]}
    args: {k: 2, axis: 0, largest: false}
    expect: {values: [[1, -2], [3, 0]], indices: [[1, 2], [2, 0]]}

  - name: no index comes twice, even of minus infinity
    op: topk
    inputs:
      x: {values: [-inf, 4, -inf]}
    args: {k: 3}
    expect: {values: [4, -inf, -inf], indices: [1, 0, 2]}

  - name: more than there are
    op: topk
    inputs:
      x: {values: [1, 2]}
    args: {k: 3}
    expect: {error: argument}

  - name: before its equals
    op: searchsorted
    matrix: {dtype: [floats, int64]}
    inputs:
      x: {dtype: $dtype, values: [1, 3, 3, 7]}
      y: {dtype: $dtype, values: [[0, 1, 3], [4, 7, 8]]}
    expect: {values: [[0, 0, 1], [3, 3, 4]], dtype: int64}

  - name: after its equals
    op: searchsorted
    inputs:
      x: {values: [-inf, 0, 3, 3, inf]}
      y: {values: [-inf, -0.0, 3, inf]}
    args: {side: right}
    expect: {values: [1, 2, 4, 5]}

  - name: in an empty vector
    op: searchsorted
    inputs:
      x: {shape: [0], values: []}
      y: {values: [5]}
    expect: {values: [0]}
