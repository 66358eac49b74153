# Reductions and scans of float8, and its overflow.
cases:
  - name: float8 is widened before it is added
    matrix: {dtype: [float8_e4m3fn, float8_e5m2]}
    op: sum
    inputs:
      x: {dtype: $dtype, values: [448, 448, 0.25]}
    args: {dtype: float32}
    expect: {values: 896.25, dtype: float32}

  - name: the bits of negative float8 order backward
    op: amax
    inputs:
      x: {dtype: float8_e4m3fn, values: [-3, -1, -2]}
    expect: {values: -1, dtype: float8_e4m3fn}

  - name: float8 has a negative zero
    op: any
    inputs:
      x: {dtype: float8_e4m3fn, values: [-0.0, 0]}
    expect: {values: false}

  - name: a product saturates as a cast does
    op: multiply
    inputs:
      x: {dtype: float8_e4m3fn, values: [32, -32]}
      y: {dtype: float8_e4m3fn, values: [32, 32]}
    dialect: {float8_overflow: saturate_e4m3}
    expect: {values: [448, -448]}

  - name: a product overflows to NaN as a cast does
    op: multiply
    inputs:
      x: {dtype: float8_e4m3fn, values: [32, 14]}
      y: {dtype: float8_e4m3fn, values: [32, 32]}
    dialect: {float8_overflow: nonfinite}
    expect: {values: [nan, 448]}
