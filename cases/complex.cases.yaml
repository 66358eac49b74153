# Reductions and scans of complex numbers.
inputs:
  x: {values: [1+2j, 3-4j, -1j]}
cases:
  - {name: complex numbers, op: sum, expect: {values: 4-3j, dtype: complex64}}
  - {name: complex numbers, op: mean, expect: {values: 1.333333-1j}}
  - {name: complex numbers, op: prod, expect: {values: 2-11j}}
  - {name: complex numbers, op: cumsum, expect: {values: [1+2j, 4-2j, 4-3j]}}
  - {name: complex numbers, op: cumprod, expect: {values: [1+2j, 11+2j, 2-11j]}}
  - {name: complex numbers, op: var, expect: {values: 7.555556, dtype: float32}}
  - {name: complex numbers, op: std, expect: {values: 2.748737}}
  - {name: complex numbers, op: vector_norm, expect: {values: 5.567764, dtype: float32}}
  - {name: complex numbers, op: count_nonzero, expect: {values: 3}}
  - {name: complex numbers, op: all, expect: {values: true}}
  - {name: only an imaginary part, op: any, inputs: {x: {values: [0j, 2j]}}, expect: {values: true}}

  - name: NaN in either part drops the number
    op: nansum
    inputs:
      x: {values: [1+2j, nan+5j, 7+nanj, 1j]}
    expect: {values: 1+3j}

  - name: NaN in either part drops the number
    op: nanmean
    inputs:
      x: {values: [1+2j, nan+5j, 7+nanj, 1j]}
    expect: {values: 0.5+1.5j}

  - name: complex rows and columns with a tail
    matrix:
      op: [sum, mean, prod, cumsum, cumprod, var, vector_norm]
      axis: [0, 1]
    op: $op
    inputs:
      x: {dtype: complex64, shape: [19, 37], fill: normal}
    args: {axis: $axis}

  - name: complex128 keeps its digits
    matrix:
      op: [sum, prod, cumsum, std, vector_norm]
    op: $op
    inputs:
      x: {dtype: complex128, shape: [67], fill: normal, layout: strided}

  - name: an infinite part leaves the other alone
    op: sum
    inputs:
      x: {values: [inf+1j, 2j]}
    expect: {values: inf+3j}

  - name: the greatest modulus
    op: vector_norm
    args: {ord: inf}
    expect: {values: 5}

  - name: the sum of the moduli
    op: vector_norm
    args: {ord: 1}
    expect: {values: 8.236068}

  - name: complex numbers, with neither conjugated
    op: matmul
    inputs:
      x: {values: [[1+2j, -1j]]}
      y: {values: [[3-4j], [2+1j]]}
    expect: {values: [[12+0j]]}

  - name: complex numbers
    op: index_add
    inputs:
      x: {values: [1+2j, 3-4j, -1j]}
      index: {dtype: int64, values: [2, 2]}
      source: {values: [1j, 2+3j]}
    expect: {values: [1+2j, 3-4j, 2+3j]}
