# [1, 3, 5, 7] and [8, 2, 4, 6] have a variance of 5, so that an eps of 11 makes the root 4.
cases:
  - name: with a weight and a bias, and their gradients
    op: group_norm
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[[1, 3], [5, 7], [8, 2], [4, 6]]]}
      weight: {dtype: $dtype, values: [1, 2, -1, 0.5]}
      bias: {dtype: $dtype, values: [0, 1, 2, 3]}
    args: {num_groups: 2, eps: 11}
    grad: {values: [[[4, 0], [0, 0], [0, 2], [4, 8]]]}
    expect:
      values: [[[-0.75, -0.25], [1.5, 2.5], [1.25, 2.75], [2.875, 3.125]]]
      grad:
        x: [[[0.609375, -0.296875], [-0.203125, -0.109375], [-0.34375, -0.65625], [0.28125, 0.71875]]]
        weight: [-3, 0, -1.5, 1]
        bias: [4, 0, 2, 12]

  - name: a group is adjacent channels of one sample
    op: group_norm
    matrix: {layout: [nchw, nhwc]}
    inputs:
      x: {layout: $layout, shape: [2, 4, 1, 2], values: [1, 3, 5, 7, 8, 2, 4, 6, 17, 15, 13, 11, -2, -4, -6, -8]}
    args: {num_groups: 2, eps: 11}
    expect:
      shape: [2, 4, 1, 2]
      values: [-0.75, -0.25, 0.25, 0.75, 0.75, -0.75, -0.25, 0.25, 0.75, 0.25, -0.25, -0.75, 0.75, 0.25, -0.25, -0.75]

  - name: eps goes under the root
    op: group_norm
    inputs:
      x: {values: [[[-0.00390625, 0.00390625]]]}
    args: {num_groups: 1}
    expect: {values: [[[-0.7772375, 0.7772375]]]}

  - name: a small spread about a large mean
    op: group_norm
    inputs:
      x: {values: [[[601.125, 603.125], [605.125, 607.125]]]}
    args: {num_groups: 1, eps: 11}
    expect: {values: [[[-0.75, -0.25], [0.25, 0.75]]]}

  - name: NaN spoils only its own group
    op: group_norm
    inputs:
      x: {values: [[[nan, 1], [-1, 5]]]}
    args: {num_groups: 2, eps: 7}
    expect: {values: [[[nan, nan], [-0.75, 0.75]]]}

  - name: the groups must divide the channels
    op: group_norm
    inputs:
      x: {shape: [1, 3, 2], fill: arange}
    args: {num_groups: 2}
    expect: {error: argument}

  - name: by the running statistics
    op: batch_norm
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[[1, 3], [8, 2]], [[5, 7], [4, 6]]]}
      running_mean: {dtype: $dtype, values: [1, -2]}
      running_var: {dtype: $dtype, values: [3.75, 15.75]}
      weight: {dtype: $dtype, values: [2, -1]}
      bias: {dtype: $dtype, values: [1, 3]}
    args: {eps: 0.25}
    expect:
      values: [[[1, 3], [0.5, 2]], [[5, 7], [1.5, 1]]]
      new_mean: [1, -2]
      new_var: [3.75, 15.75]

  - name: the running statistics are constants of the gradient
    op: batch_norm
    inputs:
      x: {values: [[1, 8], [5, 4]]}
      running_mean: {values: [1, -2]}
      running_var: {values: [3.75, 15.75]}
      weight: {values: [2, -1]}
      bias: {values: [1, 3]}
    args: {eps: 0.25}
    grad: {values: [[1, 2], [3, 4]]}
    expect:
      grad: {x: [[1, -0.5], [3, -1]], weight: [6, 11], bias: [4, 6]}

  - name: by the batch's statistics, and the gradients
    op: batch_norm
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[[1, 3], [8, 2]], [[5, 7], [4, 6]]]}
      weight: {dtype: $dtype, values: [2, -1]}
      bias: {dtype: $dtype, values: [1, 3]}
    args: {training: true, eps: 11}
    grad: {values: [[[2, 0], [0, 2]], [[0, 0], [-2, -4]]]}
    expect:
      values: [[[-0.5, 0.5], [2.25, 3.75]], [[1.5, 2.5], [3.25, 2.75]]]
      grad:
        x: [[[0.609375, -0.296875], [-0.34375, -0.65625]], [[-0.203125, -0.109375], [0.28125, 0.71875]]]
        weight: [-1.5, -2]
        bias: [2, -4]

  - name: momentum is the batch's share of the running statistics
    op: batch_norm
    note: The batch is normalised by its biased variance, 5. The running variance takes the unbiased one, 20 / 3.
    dialect: {running_variance: unbiased}
    inputs:
      x: {values: [[1, 8], [3, 2], [5, 4], [7, 6]]}
      running_mean: {values: [0, 1]}
      running_var: {values: [1, 2]}
    args: {training: true, momentum: 0.25, eps: 11}
    expect:
      values: [[-0.75, 0.75], [-0.25, -0.75], [0.25, -0.25], [0.75, 0.25]]
      new_mean: [1, 2]
      new_var: [2.416667, 3.166667]

  - name: a running variance may be biased
    op: batch_norm
    dialect: {running_variance: biased}
    inputs:
      x: {values: [[1], [3], [5], [7]]}
      running_mean: {values: [0]}
      running_var: {values: [1]}
    args: {training: true, momentum: 0.25}
    expect: {new_var: [2]}

  - name: outside training it needs running statistics
    op: batch_norm
    inputs:
      x: {values: [[1], [3]]}
    expect: {error: argument}

  - name: a weight and a bias for each channel
    op: group_norm
    inputs:
      x: {values: [[[1, 3], [5, 7]]]}
      weight: {values: [4, 2]}
      bias: {values: [0, 1]}
    args: {num_groups: 1, eps: 11}
    expect: {values: [[[-3, -1], [1.5, 2.5]]]}
