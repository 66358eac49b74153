op: scaled_matmul
x-operands: &operands  # their product is [[16, 11], [9, 9]]
  x: {dtype: float8_e4m3fn, values: [[1, 2, 3], [4, 0, 1]]}
  y: {dtype: float8_e4m3fn, values: [[1, 2], [0, 3], [5, 1]], layout: transposed}
cases:
  - name: a scale for each tensor
    matrix: {dtype: [float8s, int8]}
    inputs:
      x: {dtype: $dtype, values: [[1, 2, 3], [4, 0, 1]]}
      y: {dtype: $dtype, values: [[1, 2], [0, 3], [5, 1]], layout: transposed}
      x_scale: {values: [[0.5]]}
      y_scale: {values: [[3]]}
    expect: {values: [[24, 16.5], [13.5, 13.5]], dtype: float32}

  - name: a scale for each row and each column
    inputs: {<<: *operands, x_scale: {values: [[1], [2]]}, y_scale: {values: [[10, 0.5]]}}
    expect: {values: [[160, 5.5], [180, 9]]}

  - name: contiguous operands with a scale for each half of the inner axis
    inputs:
      x: {dtype: float8_e4m3fn, values: [[1, 2, 3, 4]]}
      y: {dtype: float8_e4m3fn, values: [[1], [1], [2], [0]]}
      x_scale: {values: [[1, 4]]}
      y_scale: {values: [[2], [0.5]]}
    expect: {values: [[18]]}

  - name: a scale for each block of the inner axis, whose last is shorter
    note: The first two products of each sum count once, and the third ten times.
    inputs: {<<: *operands, x_scale: {values: [[1, 2], [1, 2]]}, y_scale: {values: [[1], [5]]}}
    expect: {values: [[151, 38], [54, 18]]}

  - name: the bias is not scaled
    inputs:
      <<: *operands
      x_scale: {values: [[2]]}
      y_scale: {values: [[1]]}
      bias: {dtype: bfloat16, values: [1, -2]}
    args: {dtype: bfloat16}
    expect: {values: [[33, 20], [19, 16]], dtype: bfloat16}

  - name: a sum beyond float16 fits once it is scaled
    note: 2 * 448 * 448 is 401,408.
    inputs:
      x: {dtype: float8_e4m3fn, values: [[448, 448]]}
      y: {dtype: float8_e4m3fn, values: [[448], [448]]}
      x_scale: {values: [[0.03125]]}
      y_scale: {values: [[0.03125]]}
    args: {dtype: float16}
    expect: {values: [[392]]}

  - name: contiguous bytes with a scale for each column
    inputs:
      x: {dtype: int8, values: [[1, -2]]}
      y: {dtype: int8, values: [[3, 4], [5, -6]]}
      x_scale: {values: [[0.5]]}
      y_scale: {values: [[2, 10]]}
    expect: {values: [[-7, 80]]}
