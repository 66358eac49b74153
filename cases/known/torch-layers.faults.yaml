# PyTorch's normalisations by channel, indexing and losses. Each was reproduced with torch 2.13.0 alone, on a CPU.
backend: torch
checked: "2.13.0"
device: cpu
faults:
  - id: torch-group-norm-bias-alone
    title: The gradient of group_norm fails with a bias and no weight
    when: {op: group_norm, weight: false, bias: true, grad: true}
    fails: {kind: unexpected-error, message: tensor does not have a device}
    why: The forward pass takes the call, and so does the backward pass once there is a weight too.
    case:
      op: group_norm
      inputs:
        x: {values: [[1, 3]]}
        bias: {values: [0, 0]}
      args: {num_groups: 1}
      grad: true

  - id: torch-group-norm-of-empty-groups
    title: group_norm of empty groups gives its weight a gradient of NaN
    when: {op: group_norm, empty: true, weight: true, grad: true}
    fails: {output: grad.weight, kind: nonfinite, got: nan}
    why: It multiplies each empty sum by the scale of its group, which is NaN. With an empty batch the gradient is 0.
    category: policy
    case:
      op: group_norm
      inputs:
        x: {shape: [2, 2, 0], values: []}
        weight: {values: [1, 2]}
      args: {num_groups: 1}
      grad: true

  - id: torch-group-norm-channels-last-variance
    title: group_norm of a channels-last tensor takes its variance in one pass
    when: {op: group_norm, ndim: {min: 4}, layout: {not: [contiguous, offset, nchw]}}
    fails: {instead: takes the variance in one pass}
    why: >-
      It subtracts the squared mean from the mean square. float32 values of 10000 and 10001 give -158 and 158,
      and -1 and 1 when they are contiguous.
    case:
      op: group_norm
      inputs:
        x: {values: [[[[10000, 10001], [10000, 10001]], [[10000, 10001], [10000, 10001]]]], layout: nhwc}
      args: {num_groups: 1}

  - id: torch-half-channel-norm-statistics
    title: group_norm and batch_norm keep their mean and scale in float16 or bfloat16
    when:
      - {op: group_norm, dtype: halves, grad: true, any.dtype: {not: float32}}
      - {op: batch_norm, dtype: halves, args.training: true, any.dtype: {not: float32}}
    fails: {instead: rounds its statistics}
    why: >-
      The mean of float16 [2048, 2050] is kept as 2048, so batch_norm gives 0 and not -1 for the first. group_norm uses
      the rounded statistics only in its backward pass. Beside a float32 weight they are kept in float32.
    category: policy
    case:
      op: batch_norm
      inputs:
        x: {dtype: float16, values: [[2048], [2050], [2050]]}
      args: {training: true}

  - id: torch-half-batch-norm-gradient-sums
    title: The gradient of a strided float16 batch_norm keeps a sum in float16
    when:
      - {op: batch_norm, dtype: float16, grad: true, args.training: true, length: {min: 2048}}
      - {op: batch_norm, dtype: float16, grad: true, args.training: true, magnitude: {min: 1024}}
      - {op: batch_norm, dtype: float16, grad: true, args.training: true, grad.magnitude: {min: 1024}}
    fails: {output: grad.x, kind: [precision, nonfinite], got: "-?inf|nan"}
    why: >-
      Where x and the upstream are not both packed, it stores each channel's sum of upstream * (x - mean) in float16.
      A sum past 65,504 makes the channel's whole gradient infinite.
    category: policy
    case:
      op: batch_norm
      inputs:
        x: {dtype: float16, values: [[-1, -1], [1, 1]]}
      args: {training: true, eps: 3}
      grad: {values: [[40000, 40000], [-40000, -40000]], layout: strided}

  - id: torch-batch-norm-gradient-strides
    title: The gradient of a channels-last batch_norm misreads a strided weight or running statistics
    when: {op: batch_norm, grad: true, along_innermost: false}
    fails:
      - {when: {weight.layout: [strided, broadcast, far, custom]}, output: grad.x, instead: ignores strides}
      - when:
          - {args.training: false, running_mean.layout: [strided, broadcast, far, custom]}
          - {args.training: false, running_var.layout: [strided, broadcast, far, custom]}
        output: [grad.x, grad.weight]
        instead: returns garbage
    why: >-
      With the channels innermost, as in any contiguous matrix, the backward pass reads them as if they were packed.
      The weight [1, 100, 2, 100][::2] then counts as [1, 100]. The forward pass is right.
    case:
      op: batch_norm
      inputs:
        x: {values: [[1, 2], [3, 4]]}
        running_mean: {values: [0, 0]}
        running_var: {values: [1, 1]}
        weight: {values: [1, 2], layout: strided}
      grad: true

  - id: torch-batch-norm-of-no-channels
    title: batch_norm of no channels fails if it has a weight or a bias
    backend: [torch, torch-compile]
    when: {op: batch_norm, sizes.channels: 0}
    fails: {kind: unexpected-error, message: index 0 out of range}
    why: For an empty input it multiplies by the first element of the weight, to keep that in autograd's graph.
    category: policy
    case:
      op: batch_norm
      inputs:
        x: {shape: [2, 0], values: []}
        weight: {shape: [0], values: []}
      args: {training: true}

  - id: torch-half-gather-gradient
    title: The gradients of embedding and take_along_dim accumulate in float16 or bfloat16
    backend: [torch, torch-compile]
    when: {op: [embedding, take_along_axis], dtype: halves, grad: true}
    fails: {output: grad, instead: accumulates in half precision}
    why: A bfloat16 row that 600 indices name gets a gradient of 256 from an upstream of ones.
    category: policy
    case:
      op: embedding
      inputs:
        x: {dtype: bfloat16, values: [[1]]}
        index: {dtype: int64, shape: [600], fill: 0}
      grad: true

  - id: torch-half-cross-entropy-overflow
    title: cross_entropy keeps its totals in float16, where they overflow
    backend: [torch, torch-compile]
    when:
      - {op: cross_entropy, dtype: float16, args.reduction: mean}
      - {op: cross_entropy, dtype: float16, args.label_smoothing: {not: 0}}
      - {op: cross_entropy, dtype: float16, sizes.classes: {min: 65520}}
    fails:
      - {output: values, kind: [precision, nonfinite], got: "inf|nan"}
      - {when: {target.size: {min: 16384}}, kind: [precision, value], got: '-?0(\.0)?'}
    why: >-
      The mean over 65,536 rows of [0, 0] is 0 and not 0.693, since their count is infinite. With label smoothing,
      one row of 8,192 zeros gives inf, since the sum of its log-probabilities is past the range.
    case:
      op: cross_entropy
      inputs:
        x: {dtype: float16, shape: [300, 2], fill: alternating, along: [1], scale: 20}
        target: {dtype: int64, shape: [300], fill: 0}
      args: {label_smoothing: 0.5}

  - id: torch-half-cross-entropy
    title: cross_entropy rounds its sums to float16 or bfloat16
    when: {op: cross_entropy, dtype: halves}
    fails:
      - {output: values, gives: "e = 8 * u * (abs(exact) + 1); between(exact - e, exact + e)"}
      - when: {args.reduction: sum}
        output: values
        gives: e = 8 * u * (abs(exact) + minimum(n, 16)); between(exact - e, exact + e)
    why: >-
      Its log_softmax rounds the sum of the exponentials, so the loss of bfloat16 [0, -6] at target 0 is 0 and not
      0.00247. The partial sums of the losses are rounded too.
    category: policy
    case:
      op: cross_entropy
      inputs:
        x: {dtype: bfloat16, values: [[0, -6]]}
        target: {dtype: int64, values: [0]}

  - id: torch-half-binary-cross-entropy
    title: binary_cross_entropy_with_logits subtracts two rounded terms in float16 or bfloat16
    when: {op: binary_cross_entropy_with_logits, dtype: halves}
    fails:
      - when: {args.reduction: [none, mean]}
        output: values
        gives: e = 2 * u * mean(weight * (1 + pos_weight) * (abs(x) + 1)); between(exact - e, exact + e)
      - when: {args.reduction: sum}
        output: values
        gives: e = 2 * u * sum(weight * (1 + pos_weight) * (abs(x) + 1)); between(exact - e, exact + e)
    why: >-
      It takes (1 - y) * x - log_sigmoid(x), and stores each. For a negative logit they cancel: bfloat16 -6 against
      0 gives 0 and not 0.00247, which 6 against 1 gives.
    category: policy
    case:
      op: binary_cross_entropy_with_logits
      inputs:
        x: {dtype: bfloat16, values: [-6]}
        y: {dtype: bfloat16, values: [0]}
