cases:
  - name: of a population, with its gradient
    op: var
    matrix: {dtype: floats, layout: [contiguous, transposed]}
    inputs:
      x: {dtype: $dtype, layout: $layout, values: [[1, 2, 4, 9], [-3, 0, 0, 3]]}
    args: {axis: 1}
    grad: {values: [1, -2]}
    expect:
      values: [9.5, 4.5]
      grad: {x: [[-1.5, -1, 0, 2.5], [3, 0, 0, -3]]}

  - name: of a sample, with its gradient
    op: std
    matrix: {dtype: floats, layout: [contiguous, strided]}
    inputs:
      x: {dtype: $dtype, layout: $layout, values: [[1, -4], [3, 0], [5, 4]]}
    args: {axis: 0, correction: 1, keepdims: true}
    expect:
      values: [[2, 4]]
      grad: {x: [[-0.5, -0.5], [0, 0], [0.5, 0.5]]}

  - name: a fractional correction
    op: var
    inputs:
      x: {values: [1, 2, 6]}
    args: {correction: 0.5}
    expect: {values: 5.6}

  - name: over two axes that are not neighbours
    op: var
    inputs:
      x: {shape: [2, 2, 2], values: [1, 2, 0, 0, 4, 9, -3, 3]}
    args: {axis: [0, -1]}
    expect: {values: [9.5, 4.5]}

  - name: a small spread about a large mean
    op: var
    matrix:
      x:
        - {dtype: float16, values: [2001, 2002, 2004, 2009]}
        - {dtype: bfloat16, values: [241, 242, 244, 249]}
        - {dtype: float32, values: [601.125, 602.125, 604.125, 609.125]}
        - {dtype: float64, values: [300000001, 300000002, 300000004, 300000009]}
    inputs: {x: $x}
    expect: {values: 9.5}

  - name: a small spread about a large mean
    op: std
    inputs:
      x: {values: [-601.125, -603.125, -605.125]}
    args: {correction: 1}
    expect: {values: 2}

  - name: a variance beyond float16
    op: std
    inputs:
      x: {dtype: float16, values: [-3000, 3000, 3000, -3000]}
    expect: {values: 3000}

  - name: a variance below float16
    op: std
    inputs:
      x: {dtype: float16, values: [-0.0001220703125, 0.0001220703125]}
    expect: {values: 0.0001220703125}

  - name: equal elements
    op: $op
    matrix: {op: [var, std], dtype: floats}
    inputs:
      x: {dtype: $dtype, shape: [4], fill: 1.25}
    grad: true
    expect: {values: 0}

  - name: zeros have a gradient of zero
    note: Beside any other constant, a mean that is one ulp off makes the gradient of std noise over noise.
    op: $op
    matrix: {op: [var, std], dtype: floats}
    inputs:
      x: {dtype: $dtype, shape: [4], fill: 0}
    expect:
      values: 0
      grad: {x: [0, 0, 0, 0]}

  - name: one element
    op: $op
    matrix: {op: [var, std], shape: [[], [1]]}
    inputs:
      x: {shape: $shape, fill: -7.3}
    expect: {values: 0}

  - name: a sample of one
    op: $op
    matrix: {op: [var, std]}
    inputs:
      x: {values: [[3], [4]]}
    args: {axis: 1, correction: 1}
    expect: {values: [nan, nan]}

  - name: the divisor stops at zero
    op: $op
    matrix: {op: [var, std], correction: [2, 3]}
    dialect: {no_freedom: divide_by_zero}
    inputs:
      x: {values: [1, 2]}
    args: {correction: $correction}
    expect: {values: inf}

  - name: of nothing
    op: $op
    matrix: {op: [var, std]}
    inputs:
      x: {shape: [2, 0], fill: 0}
    args: {axis: 1}
    expect: {values: [nan, nan]}

  - name: infinities and NaN spoil only their own row
    op: $op
    matrix: {op: [var, std], dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[inf, 1], [1, -inf], [1, nan], [1, 3]]}
    args: {axis: 1}
    expect: {values: [nan, nan, nan, 1]}

  - name: the correction counts on a long row
    op: var
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, shape: [8195], fill: 0, set: [{at: [0], value: 3}, {at: [8194], value: -3}]}
    args: {correction: 8193}
    expect: {values: 9}

  - name: many terms
    op: $op
    matrix: {op: [var, std], dtype: floats}
    inputs:
      x: {dtype: $dtype, shape: [2, 1025], fill: normal}
    args: {axis: -1, correction: 1}
    grad: true

  - name: integers are refused
    op: $op
    matrix: {op: [var, std]}
    inputs:
      x: {dtype: int32, values: [1, 2]}
    expect: {error: dtype}

  - name: integers become floats
    op: var
    dialect: {int_statistics: float}
    inputs:
      x: {dtype: int8, values: [-128, 127]}
    expect: {values: 16256.25}

  - name: an axis out of range
    op: $op
    matrix: {op: [var, std]}
    inputs:
      x: {values: [1, 2]}
    args: {axis: 1}
    expect: {error: axis}
