# Logits of [0, 0] have the shares 1/2 and 1/2. Those of [0, 1] have 1 - s and s, where s = e / (1 + e) = 0.7310586.
# So the losses here are made of log 2 = 0.6931472, -log s = 0.3132617, and -log(1 - s), which is 1 more.
cases:
  - name: each row's loss, and its gradient
    op: cross_entropy
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [[0, 0], [0, 1], [5, 6]]}
      target: {dtype: int64, values: [0, 1, 0]}
    args: {reduction: none}
    grad: {values: [1, 2, -1]}
    expect:
      values: [0.6931472, 0.3132617, 1.3132617]
      grad: {x: [[-0.5, 0.5], [0.5378828, -0.5378828], [0.7310586, -0.7310586]]}

  - name: a mean leaves out the ignored rows
    op: cross_entropy
    inputs:
      x: {values: [[0, 0], [9, -9], [0, 1]]}
      target: {dtype: int64, values: [0, -100, 1]}
    expect:
      values: 0.5032044
      grad: {x: [[-0.25, 0.25], [0, 0], [0.1344707, -0.1344707]]}

  - name: a class may be ignored
    op: cross_entropy
    inputs:
      x: {values: [[0, 0], [0, 1], [1, 0]]}
      target: {dtype: int64, values: [0, 1, 1]}
    args: {ignore_index: 0, reduction: sum}
    expect: {values: 1.6265234}

  - name: a weighted mean divides by the weights of the targets
    op: cross_entropy
    note: (log 2 - 3 log s) / 4
    inputs:
      x: {values: [[0, 0], [0, 1]]}
      target: {dtype: int64, values: [0, 1]}
      weight: {values: [1, 3]}
    expect: {values: 0.4082331}

  - name: smoothing gives a share to every class, the target included
    op: cross_entropy
    note: The target becomes [1/4, 3/4].
    inputs:
      x: {values: [[0, 1]]}
      target: {dtype: int64, values: [1]}
    args: {label_smoothing: 0.5}
    expect:
      values: 0.5632617
      grad: {x: [[0.01894142, -0.01894142]]}

  - name: the classes lie on axis 1
    op: cross_entropy
    inputs:
      x: {values: [[[0, 0, 1], [0, 1, 0]]]}
      target: {dtype: int64, values: [[1, 1, 1]]}
    args: {reduction: none}
    expect: {values: [[0.6931472, 0.3132617, 1.3132617]]}

  - name: a share that underflows still has its loss
    op: cross_entropy
    inputs:
      x: {values: [[0, -100], [1000, 0], [-1000, -1000]]}
      target: {dtype: int64, values: [1, 1, 0]}
    args: {reduction: none}
    expect: {values: [100, 1000, 0.6931472]}

  - name: a masked class has no share
    op: cross_entropy
    inputs:
      x: {values: [[-inf, 0, 0]]}
      target: {dtype: int64, values: [2]}
    expect:
      values: 0.6931472
      grad: {x: [[0, 0.5, -0.5]]}

  - name: the mean of no targets
    op: cross_entropy
    dialect: {empty_mean_loss: nan}
    inputs:
      x: {values: [[1, 2]]}
      target: {dtype: int64, values: [-100]}
    expect: {values: nan}

  - name: a target for each row
    op: cross_entropy
    inputs:
      x: {values: [[1, 2], [3, 4]]}
      target: {dtype: int64, values: [0, 1, 0]}
    expect: {error: shape}

  - name: hard and soft labels, and the gradients
    op: binary_cross_entropy_with_logits
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [0, 1, 1, -1]}
      y: {dtype: $dtype, values: [1, 1, 0, 0.25]}
    args: {reduction: none}
    expect:
      values: [0.6931472, 0.3132617, 1.3132617, 0.5632617]
      grad: {x: [-0.5, -0.2689414, 0.7310586, 0.01894142], y: [0, -1, -1, 1]}

  - name: a sigmoid that saturates still has its loss
    op: binary_cross_entropy_with_logits
    inputs:
      x: {values: [120, -120, 30]}
      y: {values: [0, 1, 0.5]}
    args: {reduction: none}
    expect: {values: [120, 120, 15]}

  - name: pos_weight weighs only the positive part
    op: binary_cross_entropy_with_logits
    inputs:
      x: {values: [[0, 0], [0, 0]]}
      y: {values: [[1, 1], [0, 0.5]]}
      pos_weight: {values: [2, 3]}
    args: {reduction: none}
    expect: {values: [[1.3862944, 2.0794415], [0.6931472, 1.3862944]]}

  - name: a weighted mean divides by the count
    op: binary_cross_entropy_with_logits
    inputs:
      x: {values: [0, 0]}
      y: {values: [1, 0]}
      weight: {values: [1, 3]}
    expect: {values: 1.3862944}

  - name: each term, and the gradients
    op: kl_div
    note: log(1/4) is -1.3862944.
    matrix: {dtype: floats}
    inputs:
      x: {dtype: $dtype, values: [-2, -1, -3]}
      y: {dtype: $dtype, values: [0.5, 0.25, 0.25]}
    args: {reduction: none}
    expect:
      values: [0.6534264, -0.09657359, 0.4034264]
      grad: {x: [-0.5, -0.25, -0.25], y: [2.3068528, 0.6137056, 2.6137056]}

  - name: a probability of zero adds nothing
    op: kl_div
    inputs:
      x: {values: [[-5, -2]]}
      y: {values: [[0, 1]]}
    args: {reduction: sum}
    expect: {values: 2}

  - name: batchmean divides by the rows
    op: kl_div
    inputs:
      x: {values: [[-2, -1, -1], [-1, -4, -1]]}
      y: {values: [[1, 0, 0], [0, 1, 0]]}
    args: {reduction: batchmean}
    expect: {values: 3}

  - name: mean divides by the elements
    op: kl_div
    inputs:
      x: {values: [[-2, -1, -1], [-1, -4, -1]]}
      y: {values: [[1, 0, 0], [0, 1, 0]]}
    expect: {values: 1}

  - name: a target of logarithms
    op: kl_div
    inputs:
      x: {values: [-2, -3]}
      y: {values: [0, -1]}
    args: {log_target: true, reduction: none}
    expect: {values: [2, 0.7357589]}
