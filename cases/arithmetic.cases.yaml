# Arithmetic, powers, roots and rounding.
# Inexact values are from mpmath. The others follow from the definitions.
cases:
  - name: of plain and special values
    op: add
    inputs: {x: {values: [1.5, -3, -0.0, 1, inf, inf]}, y: {values: [2, 0.25, -0.0, -1, -inf, 1]}}
    expect: {values: [3.5, -2.75, -0.0, 0, nan, inf]}

  - name: its gradients
    op: add
    inputs: {x: {values: [1.5, -3]}, y: {values: [2, 0.25]}}
    expect: {grad: {x: [1, 1], y: [1, 1]}}

  - name: ties round to even
    op: add
    inputs: {x: {dtype: float16, values: [2048, 2050]}, y: {dtype: float16, values: [1, 1]}}
    expect: {values: [2048, 2052]}

  - name: a column and a row broadcast, and their gradients are summed
    op: add
    inputs: {x: {values: [[10], [20]]}, y: {values: [1, 2, 3]}}
    expect: {values: [[11, 12, 13], [21, 22, 23]], grad: {x: [[3], [3]], y: [2, 2, 2]}}

  - name: shapes that do not broadcast
    op: add
    inputs: {x: {values: [1, 2]}, y: {values: [1, 2, 3]}}
    expect: {error: shape}

  - name: int8 and uint8 meet in int16
    op: add
    inputs: {x: {dtype: int8, values: [-100, 100]}, y: {dtype: uint8, values: [0, 200]}}
    expect: {dtype: int16, values: [-100, 300]}

  - name: of plain and special values
    op: subtract
    inputs: {x: {values: [1.5, -3, -0.0, 1, inf, 1]}, y: {values: [2, 0.25, 0, 1, inf, inf]}}
    expect: {values: [-0.5, -3.25, -0.0, 0, nan, -inf]}

  - name: its gradients
    op: subtract
    inputs: {x: {values: [1.5, -3]}, y: {values: [2, 0.25]}}
    expect: {grad: {x: [1, 1], y: [-1, -1]}}

  - name: of plain and special values
    op: multiply
    inputs: {x: {values: [1.5, -3, -1, 0, -2, 1e30]}, y: {values: [2, 0.25, 0, inf, inf, 1e30]}}
    expect: {values: [3, -0.75, -0.0, nan, -inf, inf]}

  - name: its gradients
    op: multiply
    inputs: {x: {values: [1.5, -3]}, y: {values: [2, 0.25]}}
    expect: {grad: {x: [2, 0.25], y: [1.5, -3]}}

  - name: a Python number keeps the tensor's dtype
    op: multiply
    inputs: {x: {dtype: float16, values: [1, -3]}, y: {scalar: 2.5}}
    expect: {dtype: float16, values: [2.5, -7.5]}

  - name: of complex numbers
    op: multiply
    inputs: {x: {values: [1+2j, 2j]}, y: {values: [3-1j, 2j]}}
    expect: {values: [5+5j, -4]}

  - name: of plain and special values
    op: divide
    inputs: {x: {values: [1, -7, 1, 0, -1, inf]}, y: {values: [3, 0.5, -0.0, 0, inf, inf]}}
    expect: {values: [0.3333333, -14, -inf, nan, -0.0, nan]}

  - name: its gradients
    op: divide
    inputs: {x: {values: [1, -7]}, y: {values: [3, 0.5]}}
    expect: {grad: {x: [0.3333333, 2], y: [-0.1111111, 28]}}

  - name: of plain and special values
    op: reciprocal
    inputs: {x: {values: [3, -0.5, 0, -0.0, -inf, nan]}}
    expect: {values: [0.3333333, -2, inf, -inf, -0.0, nan]}

  - name: its gradient
    op: reciprocal
    inputs: {x: {values: [3, -0.5]}}
    expect: {grad: {x: [-0.1111111, -4]}}

  - name: of plain and special values
    op: square
    inputs: {x: {values: [1.5, -3, -0.0, -inf, 1e20, nan]}}
    expect: {values: [2.25, 9, 0, inf, inf, nan]}

  - name: its gradient
    op: square
    inputs: {x: {values: [1.5, -3]}}
    expect: {grad: {x: [3, -6]}}

  - name: of plain and special values
    op: sqrt
    inputs: {x: {values: [2, 0.25, 1e-30, -0.0, inf, -1]}}
    expect: {values: [1.414214, 0.5, 1e-15, -0.0, inf, nan]}

  - name: its gradient
    op: sqrt
    inputs: {x: {values: [2, 0.25]}}
    expect: {grad: {x: [0.3535534, 1]}}

  - name: of plain and special values
    op: rsqrt
    inputs: {x: {values: [2, 0.25, 1e-30, 0, -0.0, inf, -1]}}
    expect: {values: [0.7071068, 2, 1e15, inf, -inf, 0, nan]}

  - name: its gradient
    op: rsqrt
    inputs: {x: {values: [2, 0.25]}}
    expect: {grad: {x: [-0.1767767, -4]}}

  - name: of plain and special values
    op: pow
    inputs: {x: {values: [2, 3, -2, -2, nan, 1, -0.0, -1]}, y: {values: [0.5, -2, 3, 0.5, 0, nan, -3, inf]}}
    expect: {values: [1.414214, 0.1111111, -8, nan, 1, 1, -inf, 1]}

  - name: its gradients
    op: pow
    inputs: {x: {values: [2, 3]}, y: {values: [0.5, -2]}}
    expect: {grad: {x: [0.3535534, -0.07407407], y: [0.9802581, 0.122068]}}

  - name: of integers
    op: pow
    inputs: {x: {dtype: int32, values: [3, -2, 0]}, y: {dtype: int32, values: [19, 5, 0]}}
    expect: {values: [1162261467, -32, 1]}

  - name: of plain and special values
    op: hypot
    inputs: {x: {values: [3, 1, 3e30, 3e-30, -inf, -2]}, y: {values: [-4, 1, 4e30, 4e-30, nan, 0]}}
    expect: {values: [5, 1.414214, 5e30, 5e-30, inf, 2]}

  - name: its gradients
    op: hypot
    inputs: {x: {values: [3, 1]}, y: {values: [-4, 1]}}
    expect: {grad: {x: [0.6, 0.7071068], y: [-0.8, 0.7071068]}}

  - name: of plain and special values
    op: negative
    inputs: {x: {values: [1.5, -3, 0, -0.0, inf, nan]}}
    expect: {values: [-1.5, 3, -0.0, 0, -inf, nan]}

  - name: its gradient
    op: negative
    inputs: {x: {values: [1.5, -3]}}
    expect: {grad: {x: [-1, -1]}}

  - name: of plain and special values
    op: positive
    inputs: {x: {values: [1.5, -3, -0.0, -inf, nan]}}
    expect: {values: [1.5, -3, -0.0, -inf, nan]}

  - name: of plain and special values
    op: abs
    inputs: {x: {values: [1.5, -3, -0.0, -inf, nan]}}
    expect: {values: [1.5, 3, 0, inf, nan]}

  - name: its gradient
    op: abs
    inputs: {x: {values: [1.5, -3]}}
    expect: {grad: {x: [1, -1]}}

  - name: of complex numbers is real
    op: abs
    inputs: {x: {values: [3-4j, 3e30+4e30j]}}
    expect: {dtype: float32, values: [5, 5e30]}

  - name: of plain and special values
    op: sign
    inputs: {x: {values: [1e-30, -3, 0, inf, -inf]}}
    expect: {values: [1, -1, 0, 1, -1]}

  - name: of plain and special values
    op: copysign
    inputs: {x: {values: [1.5, -3, 1, -1, 0]}, y: {values: [-2, 4, -0.0, 0, -inf]}}
    expect: {values: [-1.5, 3, -1, 1, -0.0]}

  - name: its gradients
    op: copysign
    inputs: {x: {values: [1.5, -3]}, y: {values: [-2, 4]}}
    expect: {grad: {x: [-1, -1], y: [0, 0]}}

  - name: of plain and special values
    op: nextafter
    inputs: {x: {values: [1, 1, 3.4028235e+38, inf, 2, 1]}, y: {values: [2, 0, inf, 0, 2, nan]}}
    expect: {values: [1.00000012, 0.99999994, inf, 3.4028235e38, 2, nan]}

  - name: of complex numbers
    op: real
    inputs: {x: {values: [1+2j, -3j]}}
    expect: {dtype: float32, values: [1, 0]}

  - name: of complex numbers
    op: imag
    inputs: {x: {values: [1+2j, -3j]}}
    expect: {dtype: float32, values: [2, -3]}

  - name: of complex numbers
    op: conj
    inputs: {x: {values: [1+2j, 4-3j]}}
    expect: {values: [1-2j, 4+3j]}

  - name: of real numbers
    op: real
    inputs: {x: {values: [1.5, -0.0]}}
    expect: {values: [1.5, -0.0]}

  - name: of real numbers
    op: conj
    inputs: {x: {values: [1.5, -0.0]}}
    expect: {values: [1.5, -0.0]}

  - name: of ties and special values
    op: floor
    inputs: {x: {values: [2.5, -2.5, 1.5, -0.25, 1e30, -inf, nan]}}
    expect: {values: [2, -3, 1, -1, 1e30, -inf, nan]}

  - name: of ties and special values
    op: ceil
    inputs: {x: {values: [2.5, -2.5, 1.5, -0.25, 1e30, -inf, nan]}}
    expect: {values: [3, -2, 2, -0.0, 1e30, -inf, nan]}

  - name: of ties and special values
    op: trunc
    inputs: {x: {values: [2.5, -2.5, 1.5, -0.25, 1e30, -inf, nan]}}
    expect: {values: [2, -2, 1, -0.0, 1e30, -inf, nan]}

  - name: of ties and special values
    op: round
    inputs: {x: {values: [2.5, -2.5, 1.5, -0.25, 1e30, -inf, nan]}}
    expect: {values: [2, -2, 2, -0.0, 1e30, -inf, nan]}

  - name: just below a half
    op: round
    inputs: {x: {values: [0.49999997, -0.49999997]}}
    expect: {values: [0, -0.0]}

  - name: of the exact quotient
    op: floor_divide
    note: 0.1 rounds upward, so 1 / 0.1 is just below 10.
    inputs: {x: {values: [7, -7, 1, 1, 0]}, y: {values: [2, 2, 0.1, 0, 0]}}
    expect: {values: [3, -4, 9, inf, nan]}

  - name: of integers of each sign
    op: floor_divide
    inputs: {x: {dtype: int32, values: [7, -7, 7, -7]}, y: {dtype: int32, values: [2, 2, -2, -2]}}
    expect: {values: [3, -4, -4, 3]}

  - name: of plain and special values
    op: remainder
    inputs: {x: {values: [7.5, -7.5, 7.5, 1e10, 1, inf]}, y: {values: [2, 2, -2, 3, 0, 2]}}
    expect: {values: [1.5, 0.5, -0.5, 1, nan, nan]}

  - name: its gradients
    op: remainder
    inputs: {x: {values: [7.5, -7.5]}, y: {values: [2, 2]}}
    expect: {grad: {x: [1, 1], y: [-3, 4]}}

  - name: of integers of each sign
    op: remainder
    inputs: {x: {dtype: int32, values: [7, -7, 7, -7]}, y: {dtype: int32, values: [2, 2, -2, -2]}}
    expect: {values: [1, 1, -1, -1]}

  - name: of plain and special values
    op: fmod
    inputs: {x: {values: [7.5, -7.5, 7.5, 1e10, 1, inf]}, y: {values: [2, 2, -2, 3, 0, 2]}}
    expect: {values: [1.5, -1.5, 1.5, 1, nan, nan]}

  - name: its gradients
    op: fmod
    inputs: {x: {values: [7.5, -7.5]}, y: {values: [2, 2]}}
    expect: {grad: {x: [1, 1], y: [-3, 3]}}

  - name: of integers of each sign
    op: fmod
    inputs: {x: {dtype: int32, values: [7, -7, 7, -7]}, y: {dtype: int32, values: [2, 2, -2, -2]}}
    expect: {values: [1, -1, 1, -1]}

  - name: to the power of a Python number
    op: pow
    inputs: {x: {values: [2, 0.5, 3]}, y: {scalar: 3}}
    expect: {values: [8, 0.125, 27], grad: {x: [12, 0.75, 27]}}

  - name: rounding has no slope
    op: $op
    matrix: {op: [floor, ceil, trunc, round]}
    inputs: {x: {values: [2.25, -0.75]}}
    expect: {grad: {x: [0, 0]}}
