# Casts, quantize and dequantize. Each expected value was worked out from the formats' definitions.
cases:
  - name: ties go to even, and 65520 overflows
    op: astype
    inputs:
      x: {values: [2049, 2051, 65519, 65520, -0.0, nan]}
    args: {dtype: float16}
    expect: {values: [2048, 2052, 65504, inf, -0.0, nan]}

  - name: floats are cut toward zero
    op: astype
    inputs:
      x: {values: [-1.9, 2.9, -0.5, 127.9]}
    args: {dtype: int8}
    expect: {values: [-1, 2, 0, 127]}

  - name: integers wrap
    op: astype
    inputs:
      x: {dtype: int32, values: [-1, 256, 300]}
    args: {dtype: uint8}
    expect: {values: [255, 0, 44]}

  - name: float8 has three bits after the point
    op: astype
    inputs:
      x: {values: [17, 19, 0.001, 0.0009, 447, nan]}
    args: {dtype: float8_e4m3fn}
    expect: {values: [16, 20, 0.001953125, 0, 448, nan]}

  - name: either part makes a complex number true
    op: astype
    inputs:
      x: {values: [0j, 2j, 1+0j]}
    args: {dtype: bool}
    expect: {values: [false, true, true]}

  - name: the gradient comes back in the input's dtype
    op: astype
    inputs:
      x: {dtype: bfloat16, values: [1, 2]}
    args: {dtype: float32}
    grad: {values: [257, -0.5]}
    expect: {grad: [256, -0.5]}

  - name: rounds before it adds the zero point, and saturates
    op: quantize
    inputs:
      x: {values: [0.25, 0.75, -0.25, 100, -100]}
      scale: {values: 0.5}
      zero_point: {dtype: int32, values: 3}
    expect: {values: [3, 5, 3, 127, -128], dtype: int8}

  - name: a scale for each row
    op: quantize
    inputs:
      x: {values: [[1, 2], [3, 4]]}
      scale: {values: [0.5, 0.25]}
    args: {axis: 0, dtype: uint8}
    expect: {values: [[2, 4], [12, 16]]}

  - name: a short last block, in float8
    op: quantize
    inputs:
      x: {values: [[0.3, 1000, 3]]}
      scale: {values: [[1, 0.5]]}
    args: {block_size: 2, dtype: float8_e4m3fn}
    expect: {values: [[0.3125, 448, 6]]}

  - name: the difference does not wrap
    op: dequantize
    inputs:
      x: {dtype: uint8, values: [0, 128, 255]}
      scale: {values: 0.5}
      zero_point: {dtype: int32, values: 128}
    expect: {values: [-64, 0, 63.5], dtype: float32}

  - name: a scale for each pair
    op: dequantize
    inputs:
      x: {dtype: int8, values: [[1, 2, 3, 4], [5, 6, 7, 8]]}
      scale: {values: [[1, 10], [0.5, 2]]}
    args: {block_size: 2, dtype: float16}
    expect: {values: [[1, 2, 30, 40], [2.5, 3, 14, 16]]}

  - name: scales that lie far apart
    op: dequantize
    inputs:
      x: {dtype: int8, values: [1, 2, 3]}
      scale: {values: [0.5, 2, 4], layout: far}
    args: {axis: 0}
    expect: {values: [0.5, 4, 12]}
