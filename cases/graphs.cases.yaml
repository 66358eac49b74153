# Graphs whose answers can be written down. Each is a pattern that compilers fuse or rewrite.
cases:
  - name: argmin behind an addition, transposed
    note: The position counts in logical order, whatever order the fused loop takes.
    inputs:
      x: {values: [[5, 3], [1, 9], [7, 4]], layout: transposed}
      one: {scalar: 1}
    steps:
      - {name: more, op: add, inputs: {x: x, y: one}}
      - {name: best, op: argmin, inputs: {x: more}}
    expect: {values: 2}

  - name: argmax behind a negation
    inputs:
      x: {values: [[5, 1, 7], [3, 9, 4]], layout: transposed}
    steps:
      - {name: minus, op: negative, inputs: {x: x}}
      - {name: best, op: argmax, inputs: {x: minus}}
    expect: {values: 1}

  - name: a cast there and back rounds
    inputs:
      x: {values: [2049, 2051, 0.5]}
    steps:
      - {name: narrow, op: astype, inputs: {x: x}, args: {dtype: float16}}
      - {name: wide, op: astype, inputs: {x: narrow}, args: {dtype: float32}}
    expect: {values: [2048, 2052, 0.5]}

  - name: a cast to an integer and back truncates
    inputs:
      x: {values: [1.75, -1.75, 300.5]}
    steps:
      - {name: whole, op: astype, inputs: {x: x}, args: {dtype: int32}}
      - {name: back, op: astype, inputs: {x: whole}, args: {dtype: float32}}
    expect: {values: [1, -1, 300]}

  - name: a narrow integer wraps before it is widened
    inputs:
      x: {dtype: int8, values: [100, -100, 3]}
    steps:
      - {name: twice, op: add, inputs: {x: x, y: x}}
      - {name: wide, op: astype, inputs: {x: twice}, args: {dtype: int32}}
    dialect: {int_overflow: wrap}
    expect: {values: [-56, 56, 6]}

  - name: a product with zero keeps NaN
    note: x * 0 and x - x may not be folded to 0.
    inputs:
      x: {values: [1, inf, nan]}
      zero: {scalar: 0.0, dtype: float64}
    steps:
      - {name: nothing, op: multiply, inputs: {x: x, y: zero}}
      - {name: found, op: isnan, inputs: {x: nothing}}
    expect: {values: [false, true, true]}

  - name: a value used twice gets both gradients
    inputs:
      x: {values: [1, 2, -3]}
    steps:
      - {name: squared, op: multiply, inputs: {x: x, y: x}}
      - {name: both, op: add, inputs: {x: squared, y: x}}
      - {name: total, op: sum, inputs: {x: both}}
    expect: {values: 14, grad: {x: [3, 5, -5]}}

  - name: a product with a constant, a bias and relu
    inputs:
      x: {values: [[1, 2], [3, -4]]}
      weight: {values: [[1, 0, -1], [2, 1, 0]]}
      bias: {values: [0.5, -3, 2]}
    constants: [weight, bias]
    steps:
      - {name: product, op: matmul, inputs: {x: x, y: weight}}
      - {name: shifted, op: add, inputs: {x: product, y: bias}}
      - {name: active, op: relu, inputs: {x: shifted}}
    expect: {values: [[5.5, 0, 1], [0, 0, 0]]}

  - name: zeros padded before a max pool count
    note: The padding may not be folded into the pool, whose own padding is minus infinity.
    inputs:
      x: {values: [[[[-1, -2], [-3, -4]]]]}
    steps:
      - {name: padded, op: pad, inputs: {x: x}, args: {pad: [1, 0, 1, 0]}}
      - {name: pooled, op: max_pool, inputs: {x: padded}, args: {kernel: 2, stride: 1}}
    expect: {values: [[[[0, 0], [0, -1]]]]}

  - name: the first of equal sums, with dynamic shapes
    inputs:
      x: {values: [[1, 2, 3], [4, 4, 0], [0, 8, 0], [2, 2, 2]]}
    dynamic: true
    steps:
      - {name: sums, op: cumsum, inputs: {x: x}, args: {axis: 1}}
      - {name: best, op: argmax, inputs: {x: sums}, args: {axis: 1}}
    expect: {values: [2, 1, 1, 2]}
