op: matmul
inputs:
  x: {values: [[1, 2, 3], [4, 0, 1]]}
  y: {values: [[1, 2], [0, 3], [5, 1]]}
cases:
  - name: two matrices of each dtype
    matrix: {dtype: reals}
    inputs:
      x: {dtype: $dtype, values: [[1, 2, 3], [4, 0, 1]]}
      y: {dtype: $dtype, values: [[1, 2], [0, 3], [5, 1]]}
    expect: {values: [[16, 11], [9, 9]], dtype: $dtype}

  - name: operands in any layout, with gradients
    matrix: {left: [contiguous, transposed, strided], right: [contiguous, transposed, offset]}
    inputs:
      x: {values: [[1, 2, 3], [4, 0, 1]], layout: $left}
      y: {values: [[1, 2], [0, 3], [5, 1]], layout: $right}
    grad: {values: [[1, 0], [2, -1]]}
    expect:
      values: [[16, 11], [9, 9]]
      grad: {x: [[1, 0, 5], [0, -3, 9]], y: [[9, -4], [2, 0], [5, -1]]}

  - name: two vectors give a 0-d tensor
    inputs: {x: {values: [1, 2, 3]}, y: {values: [4, -5, 6]}}
    expect: {values: 12, shape: [], grad: {x: [4, -5, 6], y: [1, 2, 3]}}

  - name: a matrix and a vector
    inputs: {x: {values: [[1, 2], [3, 4], [5, 6]]}, y: {values: [10, 1]}}
    expect: {values: [12, 34, 56], grad: {y: [9, 12]}}

  - name: a vector and a batch
    inputs: {x: {values: [10, 1]}, y: {values: [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]}}
    expect: {values: [[13, 24], [57, 68]], grad: {x: [14, 22]}}

  - name: batch axes broadcast both ways
    inputs:
      x: {shape: [2, 1, 1, 2], values: [1, 2, 3, 4]}
      y: {shape: [3, 2, 1], values: [1, 0, 0, 1, 2, 2]}
    expect:
      shape: [2, 3, 1, 1]
      values: [1, 2, 6, 3, 4, 14]
      grad: {x: [3, 3, 3, 3], y: [4, 6, 4, 6, 4, 6]}

  - name: sizes that fill no tile
    matrix: {dtype: floats}
    inputs: {x: {dtype: $dtype, shape: [17, 67], fill: normal}, y: {dtype: $dtype, shape: [67, 33], fill: normal}}

  - name: float32 inputs keep all their bits
    inputs: {x: {values: [[4097, 1]]}, y: {values: [[1], [-4096]]}}
    expect: {values: [[1]]}

  - name: the accumulator is wider than a half dtype
    matrix: {dtype: [float16, bfloat16]}
    inputs: {x: {dtype: $dtype, shape: [1, 2560], fill: 1}, y: {dtype: $dtype, shape: [2560, 2], fill: 1}}
    expect: {values: [[2560, 2560]]}

  - name: integers are exact beyond 2^53
    inputs: {x: {dtype: int64, values: [[134217729, 1]]}, y: {dtype: int64, values: [[134217729], [2]]}}
    expect: {values: [[18014398777917443]]}

  - name: zero times infinity is NaN
    inputs: {x: {values: [[0, 1], [2, 1]]}, y: {values: [[inf, 1], [1, 1]]}}
    expect: {values: [[nan, 1], [inf, 3]]}

  - name: an inner size of zero gives zeros
    inputs: {x: {shape: [2, 0], fill: 0}, y: {shape: [0, 2], fill: 0}}
    expect: {values: [[0, 0], [0, 0]]}

  - name: a destination
    out: {layout: transposed}
    expect: {values: [[16, 11], [9, 9]]}

  - name: a destination of another dtype
    out: {dtype: float64}
    expect: {error: dtype}

  - name: shapes that do not fit
    matrix: {shape: [[2, 2, 2], [3, 3, 2], []]}
    inputs: {x: {shape: [2, 2, 3], fill: 1}, y: {shape: $shape, fill: 1}}
    expect: {error: shape}

  - name: operands of different dtypes
    inputs: {x: {values: [[1]]}, y: {dtype: float64, values: [[1]]}}
    expect: {error: dtype}

  - name: neighbouring int8 products whose sum leaves int16
    # An instruction that adds two products in 16 bits saturates, though the result is small.
    inputs:
      x: {dtype: int8, values: [[120, 125, 120, 125], [90, 100, 90, 100]]}
      y: {dtype: int8, values: [[110, 100], [115, 105], [-110, -100], [-114, -106]]}
    expect: {values: [[125, -125], [100, -100]], dtype: int8}

  - name: the same in a matrix that fills a tile
    inputs:
      x: {dtype: int8, shape: [40, 4], fill: 121}
      y:
        dtype: int8
        shape: [4, 24]
        fill: 0
        set: [{at: [0, -1], value: 117}, {at: [1, -1], value: 119}, {at: [2, -1], value: -117}, {at: [3, -1], value: -118}]
