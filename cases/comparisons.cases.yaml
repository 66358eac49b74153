# Comparisons, tests, logic, bits, and the ops that choose among their operands.
# Inexact values are from mpmath. The others follow from the definitions.
cases:
  - name: of numbers, zeros and NaN
    op: equal
    inputs: {x: {values: [1, 2, 3, -0.0, inf, nan, 1]}, y: {values: [2, 2, 2, 0, inf, nan, nan]}}
    expect: {values: [false, true, false, true, true, false, false]}

  - name: of numbers, zeros and NaN
    op: not_equal
    inputs: {x: {values: [1, 2, 3, -0.0, inf, nan, 1]}, y: {values: [2, 2, 2, 0, inf, nan, nan]}}
    expect: {values: [true, false, true, false, false, true, true]}

  - name: of numbers, zeros and NaN
    op: less
    inputs: {x: {values: [1, 2, 3, -0.0, inf, nan, 1]}, y: {values: [2, 2, 2, 0, inf, nan, nan]}}
    expect: {values: [true, false, false, false, false, false, false]}

  - name: of numbers, zeros and NaN
    op: less_equal
    inputs: {x: {values: [1, 2, 3, -0.0, inf, nan, 1]}, y: {values: [2, 2, 2, 0, inf, nan, nan]}}
    expect: {values: [true, true, false, true, true, false, false]}

  - name: of numbers, zeros and NaN
    op: greater
    inputs: {x: {values: [1, 2, 3, -0.0, inf, nan, 1]}, y: {values: [2, 2, 2, 0, inf, nan, nan]}}
    expect: {values: [false, false, true, false, false, false, false]}

  - name: of numbers, zeros and NaN
    op: greater_equal
    inputs: {x: {values: [1, 2, 3, -0.0, inf, nan, 1]}, y: {values: [2, 2, 2, 0, inf, nan, nan]}}
    expect: {values: [false, true, true, true, true, false, false]}

  - name: of integers that float64 cannot tell apart
    op: less
    inputs:
      x: {dtype: int64, values: [9007199254740992, 9007199254740993]}
      y: {dtype: int64, values: [9007199254740993, 9007199254740992]}
    expect: {values: [true, false]}

  - name: of each kind of float
    op: isnan
    inputs: {x: {values: [-0.0, 3e38, inf, -inf, nan]}}
    expect: {values: [false, false, false, false, true]}

  - name: of each kind of float
    op: isinf
    inputs: {x: {values: [-0.0, 3e38, inf, -inf, nan]}}
    expect: {values: [false, false, true, true, false]}

  - name: of each kind of float
    op: isfinite
    inputs: {x: {values: [-0.0, 3e38, inf, -inf, nan]}}
    expect: {values: [true, true, false, false, false]}

  - name: tells the zeros apart
    op: signbit
    inputs: {x: {values: [0, -0.0, 1, -1, -inf]}}
    expect: {values: [false, true, false, true, true]}

  - name: its truth table
    op: logical_and
    inputs:
      x: {dtype: bool, values: [false, false, true, true]}
      y: {dtype: bool, values: [false, true, false, true]}
    expect: {values: [false, false, false, true]}

  - name: its truth table
    op: logical_or
    inputs:
      x: {dtype: bool, values: [false, false, true, true]}
      y: {dtype: bool, values: [false, true, false, true]}
    expect: {values: [false, true, true, true]}

  - name: its truth table
    op: logical_xor
    inputs:
      x: {dtype: bool, values: [false, false, true, true]}
      y: {dtype: bool, values: [false, true, false, true]}
    expect: {values: [false, true, true, false]}

  - name: its truth table
    op: logical_not
    inputs: {x: {dtype: bool, values: [false, true]}}
    expect: {values: [true, false]}

  - name: in two's complement
    op: bitwise_and
    inputs: {x: {dtype: int32, values: [12, -1, -8]}, y: {dtype: int32, values: [10, 5, 3]}}
    expect: {values: [8, 5, 0]}

  - name: in two's complement
    op: bitwise_or
    inputs: {x: {dtype: int32, values: [12, -1, -8]}, y: {dtype: int32, values: [10, 5, 3]}}
    expect: {values: [14, -1, -5]}

  - name: in two's complement
    op: bitwise_xor
    inputs: {x: {dtype: int32, values: [12, -1, -8]}, y: {dtype: int32, values: [10, 5, 3]}}
    expect: {values: [6, -6, -5]}

  - name: in two's complement
    op: bitwise_invert
    inputs: {x: {dtype: int32, values: [12, -1, 0]}}
    expect: {values: [-13, 0, -1]}

  - name: drops the bits that leave the dtype
    op: bitwise_left_shift
    inputs: {x: {dtype: uint8, values: [1, 3, 255]}, y: {dtype: uint8, values: [0, 6, 4]}}
    expect: {values: [1, 192, 240]}

  - name: keeps the sign
    op: bitwise_right_shift
    inputs: {x: {dtype: int32, values: [13, -13, -1]}, y: {dtype: int32, values: [2, 2, 31]}}
    expect: {values: [3, -4, -1]}

  - name: brings zeros into an unsigned dtype
    op: bitwise_right_shift
    inputs: {x: {dtype: uint8, values: [255, 128]}, y: {dtype: uint8, values: [4, 7]}}
    expect: {values: [15, 1]}

  - name: of plain and special values
    op: maximum
    inputs: {x: {values: [1.5, 3, -inf, nan, 1]}, y: {values: [2, -4, 1, 1, nan]}}
    expect: {values: [2, 3, 1, nan, nan]}

  - name: its gradients
    op: maximum
    inputs: {x: {values: [1.5, 3]}, y: {values: [2, -4]}}
    expect: {grad: {x: [0, 1], y: [1, 0]}}

  - name: of plain and special values
    op: minimum
    inputs: {x: {values: [1.5, 3, inf, nan, 1]}, y: {values: [2, -4, 1, 1, nan]}}
    expect: {values: [1.5, -4, 1, nan, nan]}

  - name: its gradients
    op: minimum
    inputs: {x: {values: [1.5, 3]}, y: {values: [2, -4]}}
    expect: {grad: {x: [1, 0], y: [0, 1]}}

  - name: between two numbers
    op: clip
    inputs: {x: {values: [-2, 0.5, 7, inf, nan]}, min: {scalar: 0}, max: {scalar: 6}}
    expect: {values: [0, 0.5, 6, 6, nan]}

  - name: between two tensors
    op: clip
    inputs: {x: {values: [-2, 0.5, 7]}, min: {values: 0}, max: {values: 6}}
    expect: {values: [0, 0.5, 6]}

  - name: the gradient goes to the operand that is chosen
    op: clip
    inputs: {x: {values: [-2, 0.5, 7]}, min: {values: [0, 0, 0]}, max: {values: [6, 6, 6]}}
    expect: {grad: {x: [0, 1, 0], min: [1, 0, 0], max: [0, 0, 1]}}

  - name: the operand that is not chosen leaves no trace
    op: where
    inputs:
      condition: {dtype: bool, values: [true, false, true]}
      x: {values: [1, nan, 3]}
      y: {values: [inf, 2, nan]}
    expect: {values: [1, 2, 3]}

  - name: its gradients
    op: where
    inputs:
      condition: {dtype: bool, values: [true, false, true]}
      x: {values: [1, 2, 3]}
      y: {values: [4, 5, 6]}
    expect: {grad: {x: [1, 0, 1], y: [0, 1, 0]}}

  - name: its gradient between two Python numbers
    op: clip
    inputs: {x: {values: [-2, 0.5, 7]}, min: {scalar: 0}, max: {scalar: 6}}
    expect: {grad: {x: [0, 1, 0]}}
