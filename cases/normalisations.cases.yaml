cases:
  - name: with a weight and a bias, and their gradients
    op: layer_norm
    matrix: {dtype: floats, layout: [contiguous, transposed]}
    inputs:
      x: {dtype: $dtype, layout: $layout, values: [[1, 3, 5, 7], [8, 2, 4, 6]]}
      weight: {dtype: $dtype, values: [1, 2, -1, 0.5]}
      bias: {dtype: $dtype, values: [0, 1, 2, 3]}
    args: {eps: 11}
    grad: {values: [[4, 0, 0, 0], [0, 2, 4, 8]]}
    expect:
      values: [[-0.75, 0.5, 1.75, 3.375], [0.75, -0.5, 2.25, 3.125]]
      grad:
        x: [[0.609375, -0.296875, -0.203125, -0.109375], [-0.203125, 0.703125, -1.265625, 0.765625]]
        weight: [-3, -1.5, -1, 2]
        bias: [4, 2, 4, 8]

  - name: with a weight, and its gradient
    op: rms_norm
    matrix: {dtype: floats, layout: [contiguous, transposed]}
    inputs:
      x: {dtype: $dtype, layout: $layout, values: [[1, -1, 3, 5], [6, 0, 0, 0]]}
      weight: {dtype: $dtype, values: [1, 2, -1, 0.5]}
    args: {eps: 7}
    grad: {values: [[4, 0, 0, 0], [4, 2, 0, 0]]}
    expect:
      values: [[0.25, -0.5, -0.75, 0.625], [1.5, 0, 0, 0]]
      grad:
        x: [[0.984375, 0.015625, -0.046875, -0.078125], [0.4375, 1, 0, 0]]
        weight: [7, 0, 0, 0]

  - name: a bias alone
    op: $op
    matrix: {op: [layer_norm, rms_norm]}
    inputs:
      x: {values: [-3, 3]}
      bias: {values: [10, 20]}
    args: {eps: 7}
    expect: {values: [9.25, 20.75]}

  - name: eps goes under the root
    op: $op
    matrix: {op: [layer_norm, rms_norm], dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [-0.00390625, 0.00390625]}
    args: {eps: 1e-5}
    expect: {values: [-0.7772375, 0.7772375]}

  - name: eps defaults to that of the accumulator
    op: rms_norm
    matrix: {dtype: [float16, bfloat16, float32]}
    inputs:
      x: {dtype: $dtype, values: [0.000244140625, -0.000244140625]}
    expect: {values: [0.5773503, -0.5773503]}

  - name: a row of zeros
    op: $op
    matrix: {op: [layer_norm, rms_norm], dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [0, 0, 0]}
    expect: {values: [0, 0, 0]}

  - name: one element leaves the bias
    op: layer_norm
    inputs:
      x: {values: [[0.5], [-2]]}
      weight: {values: [3]}
      bias: {values: [7]}
    expect: {values: [[7], [7]]}

  - name: a small spread about a large mean
    op: layer_norm
    matrix:
      x:
        - {dtype: float16, values: [2001, 2003, 2005, 2007]}
        - {dtype: bfloat16, values: [241, 243, 245, 247]}
        - {dtype: float32, values: [601.125, 603.125, 605.125, 607.125]}
        - {dtype: float64, values: [300000001, 300000003, 300000005, 300000007]}
    inputs: {x: $x}
    args: {eps: 0}
    expect: {values: [-1.341641, -0.4472136, 0.4472136, 1.341641]}

  - name: squares beyond float16
    op: $op
    matrix: {op: [layer_norm, rms_norm]}
    inputs:
      x: {dtype: float16, values: [-60000, 60000]}
    expect: {values: [-1, 1]}

  - name: infinities and NaN spoil only their own row
    op: layer_norm
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[1, inf], [nan, 1], [-1, 5]]}
    args: {eps: 7}
    expect: {values: [[nan, nan], [nan, nan], [-0.75, 0.75]]}

  - name: infinities and NaN spoil only their own row
    op: rms_norm
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[1, inf], [nan, 1], [-3, 3]]}
    args: {eps: 7}
    expect: {values: [[0, nan], [nan, nan], [-0.75, 0.75]]}

  - name: three dimensions and a row that fills no block
    op: $op
    matrix: {op: [layer_norm, rms_norm], dtype: floats}
    inputs:
      x: {dtype: $dtype, shape: [2, 3, 131], fill: normal}
      weight: {dtype: $dtype, shape: [131], fill: normal}
    grad: {shape: [2, 3, 131], fill: uniform}

  - name: the gradients of weight and bias add up many rows
    op: layer_norm
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, shape: [3000, 2], fill: normal}
      weight: {dtype: $dtype, values: [1, 2]}
      bias: {dtype: $dtype, values: [0, 0]}
    expect: {grad: {bias: [3000, 3000]}}

  - name: a float32 weight beside half precision
    op: $op
    matrix: {op: [layer_norm, rms_norm], dtype: [float16, bfloat16]}
    inputs:
      x: {dtype: $dtype, values: [-3, 3]}
      weight: {values: [2, 4]}
    args: {eps: 7}
    expect: {values: [-1.5, 3], dtype: $dtype}

  - name: of nothing
    op: $op
    matrix: {op: [layer_norm, rms_norm], shape: [[0, 3], [3, 0]]}
    inputs:
      x: {shape: $shape, fill: 0}
    expect: {shape: $shape}

  - name: a weight of the wrong length
    op: $op
    matrix: {op: [layer_norm, rms_norm]}
    inputs:
      x: {values: [1, 2, 3]}
      weight: {values: [1, 1]}
    expect: {error: shape}

  - name: integers are refused
    op: $op
    matrix: {op: [layer_norm, rms_norm]}
    inputs:
      x: {dtype: int32, values: [1, 2]}
    expect: {error: dtype}
