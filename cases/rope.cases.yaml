# x is [batch, heads, length, 2 * pairs], and a table is [batch, length, pairs].
op: rope
inputs:
  x: {values: [[[[5, 10, 15, 20]]]]}
  cos: {values: [[[0.6, 0]]]}
  sin: {values: [[[0.8, 1]]]}
cases:
  - name: a pair is one of each half
    note: The pairs are (5, 15) and (10, 20). The gradient turns the other way.
    grad: {values: [[[[5, 1, 0, 2]]]]}
    expect: {values: [[[[-9, -20, 13, 10]]]], grad: {x: [[[[3, 2, -4, -1]]]]}}

  - name: an interleaved pair is two neighbours
    args: {interleaved: true}
    expect: {values: [[[[-5, 10, -20, 15]]]]}

  - name: each position has its angle, which the heads share
    matrix: {dtype: [float32, bfloat16]}
    inputs:
      x: {dtype: $dtype, values: [[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]]}
      cos: {dtype: $dtype, values: [[[1], [0]]]}
      sin: {dtype: $dtype, values: [[[0], [1]]]}
    expect: {values: [[[[1, 2], [-4, 3]], [[5, 6], [-8, 7]]]], dtype: $dtype}

  - name: each sequence has its table
    inputs:
      x: {shape: [2, 1, 1, 2], values: [1, 2, 3, 4]}
      cos: {values: [[[-1]], [[0]]]}
      sin: {values: [[[0]], [[-1]]]}
    expect: {shape: [2, 1, 1, 2], values: [-1, -2, 4, -3]}

  - name: one float32 table serves a batch in float16
    inputs:
      x: {dtype: float16, shape: [2, 1, 1, 2], values: [4, 8, 12, 16]}
      cos: {values: [[0.5]]}
      sin: {values: [[0.25]]}
    expect: {shape: [2, 1, 1, 2], values: [0, 5, 2, 11], dtype: float16}
