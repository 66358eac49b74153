# Tensors are [batch, heads, length, width]. With q = 0, a query takes the mean of the values that it sees.
op: attention
x-three-keys: &three-keys
  k: {shape: [1, 1, 3, 1], values: [1, 2, 3]}
  v: {shape: [1, 1, 3, 1], values: [3, 9, 18]}
x-two-queries: &two-queries
  <<: *three-keys
  q: {shape: [1, 1, 2, 1], fill: 0}
cases:
  - name: equal scores give the mean
    matrix: {dtype: floats}
    inputs:
      q: {dtype: $dtype, values: [[[[2, -1]]]]}
      k: {dtype: $dtype, values: [[[[1, 2], [2, 4]]]]}
      v: {dtype: $dtype, values: [[[[1, 10], [3, 20]]]]}
    expect: {values: [[[[2, 15]]]], dtype: $dtype}

  - name: weights of a quarter and three quarters, with gradients
    note: q is log(3). The scores have the gradients 1/4 * (4 - 7) and 3/4 * (8 - 7).
    inputs:
      q: {values: [[[[1.0986122887]]]]}
      k: {values: [[[[0], [1]]]]}
      v: {values: [[[[4], [8]]]]}
    expect:
      values: [[[[7]]]]
      grad: {q: [[[[0.75]]]], k: [[[[-0.823959], [0.823959]]]], v: [[[[0.25], [0.75]]]]}

  - name: the default scale follows the width of q, not that of v
    note: The scores are 0 and 4 / sqrt(4), so the result is sigmoid(2).
    inputs: &widths
      q: {values: [[[[1, 1, 1, 1]]]]}
      k: {values: [[[[0, 0, 0, 0], [1, 1, 1, 1]]]]}
      v: {values: [[[[0], [1]]]]}
    expect: {values: [[[[0.880797]]]]}

  - name: a scale replaces the default
    note: The result is sigmoid(1).
    inputs: *widths
    args: {scale: 0.25}
    expect: {values: [[[[0.731059]]]]}

  - name: a causal query sees itself and what came before
    inputs: {<<: *three-keys, q: {shape: [1, 1, 3, 1], fill: 0}}
    args: {causal: true}
    expect: {shape: [1, 1, 3, 1], values: [3, 6, 10], grad: {v: [1.833333, 0.833333, 0.333333]}}

  - name: a causal mask that starts at the top left
    dialect: {causal_alignment: top_left}
    inputs: *two-queries
    args: {causal: true}
    expect: {values: [[[[3], [6]]]]}

  - name: a causal mask that ends at the bottom right
    dialect: {causal_alignment: bottom_right}
    inputs: *two-queries
    args: {causal: true}
    expect: {values: [[[[6], [10]]]]}

  - name: a boolean mask is true where a key is seen
    inputs: {<<: *two-queries, mask: {dtype: bool, values: [[true, false, true], [false, true, false]]}}
    expect: {values: [[[[10.5], [9]]]], grad: {v: [[[[0.5], [1], [0.5]]]]}}

  - name: a float mask is added after the scale
    note: It holds log(2), so the weights are 2/3, 1/3, 0 and then 0, 1/3, 2/3.
    inputs: {<<: *two-queries, mask: {values: [[0.69314718, 0, -inf], [-inf, 0, 0.69314718]]}}
    args: {scale: 0.125}
    expect: {values: [[[[5], [15]]]]}

  - name: a query that sees no key gives zero
    dialect: {masked_row: zero}
    inputs: {<<: *two-queries, mask: {dtype: bool, values: [[false, false, false], [true, true, true]]}}
    expect: {values: [[[[0], [10]]]]}

  - name: adjacent heads of q share a head of k and v
    inputs:
      q: {shape: [1, 4, 1, 1], fill: 0}
      k: {shape: [1, 2, 2, 1], fill: 1}
      v: {shape: [1, 2, 2, 1], values: [1, 3, 10, 30]}
    grad: {shape: [1, 4, 1, 1], values: [2, 4, 8, 16]}
    expect: {shape: [1, 4, 1, 1], values: [2, 2, 20, 20], grad: {v: [3, 3, 12, 12]}}

  - name: scores of 1000 and -1000 neither overflow nor vanish
    inputs:
      q: {values: [[[[100], [-100]]]]}
      k: {values: [[[[10], [10]]]]}
      v: {values: [[[[1], [3]]]]}
    expect: {values: [[[[2], [2]]]]}

  - name: the key after the last full block counts
    inputs:
      q: {dtype: bfloat16, shape: [1, 1, 1, 1], fill: 0}
      k: {dtype: bfloat16, shape: [1, 1, 129, 1], fill: 1}
      v: {dtype: bfloat16, shape: [1, 1, 129, 1], fill: 0, set: [{at: [0, 0, -1, 0], value: 129}]}
    expect: {values: [[[[1]]]]}

  - name: a later and higher score rescales the earlier ones
    note: 128 keys of weight 1 and value 1, and then one of weight exp(log(384)) and value 0.
    inputs:
      q: {values: [[[[5.9506425526]]]]}
      k: {shape: [1, 1, 129, 1], fill: 0, set: [{at: [0, 0, -1, 0], value: 1}]}
      v: {shape: [1, 1, 129, 1], fill: 1, set: [{at: [0, 0, -1, 0], value: 0}]}
    expect: {values: [[[[0.25]]]]}

  - name: q and k differ in width
    inputs:
      q: {shape: [2, 2, 2, 4], fill: 1}
      k: {shape: [2, 2, 2, 3], fill: 1}
      v: {shape: [2, 2, 2, 4], fill: 1}
    expect: {error: shape}
