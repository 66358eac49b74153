# PaddlePaddle's attention, windows and layers on a CPU. Each was reproduced with paddlepaddle 3.3.1 alone.
backend: [paddle, paddle-static]
checked: "3.3.1"
device: cpu
faults:
  - id: paddle-causal-mask-is-finite
    title: Causal attention sees a later key whose score is over 10,000 higher
    when: {op: attention, args.causal: true, any.magnitude: {min: 16}}
    fails: {instead: masks with -10000}
    why: The mask adds -10,000, and not minus infinity.
    case:
      op: attention
      inputs:
        q: {shape: [1, 1, 2, 1], values: [1, 1]}
        k: {shape: [1, 1, 2, 1], values: [0, 20000]}
        v: {shape: [1, 1, 2, 1], values: [1, 3]}
      args: {causal: true}

  - id: paddle-attention-floor
    title: In attention, a masked key keeps a weight of exp(-64)
    when: {op: attention}
    fails: {kind: value, error: {max: 1.0e-20}}
    why: That is the floor of softmax. It shows wherever the exact result or gradient is 0.
    case:
      op: attention
      inputs:
        q: {shape: [1, 1, 1, 1], values: [0]}
        k: {shape: [1, 1, 2, 1], values: [0, 0]}
        v: {shape: [1, 1, 2, 1], values: [0, 1]}
        mask: {dtype: bool, values: [[true, false]]}

  - id: paddle-attention-drops-nan
    title: Among eight keys or more, attention in float32 gives numbers for a row with NaN scores
    when: {op: attention, dtype: float32, sizes.keys: {min: 8}, result.holds: nan}
    fails: {at: isnan(exact), kind: nonfinite}
    why: Its softmax turns NaN into a number.
    case:
      op: attention
      inputs:
        q: {shape: [1, 1, 2, 1], values: [.nan, 1]}
        k: {shape: [1, 1, 8, 1], fill: 1}
        v: {shape: [1, 1, 8, 1], fill: 1}

  - id: paddle-cross-entropy-ceiling
    title: cross_entropy is never much above 64
    when:
      - {op: cross_entropy, spread: {min: 64}}
      - {op: cross_entropy, holds: -inf}
    fails:
      - {output: values, instead: floors logits at 64 below the greatest}
      - {output: grad, kind: value, error: {max: 1.0e-24}}
    why: The loss of [0, -100] at target 1 is 64, and not 100. A masked class gets a gradient of exp(-64).
    case:
      op: cross_entropy
      inputs:
        x: {values: [[0, -100]]}
        target: {dtype: int64, values: [1]}

  - id: paddle-cross-entropy-counts-ignored
    title: The mean cross_entropy counts the ignored targets if ignore_index is negative, as its default is
    when: {op: cross_entropy, args.reduction: mean, weight: false, target.holds: negative}
    fails: {instead: counts ignored targets}
    why: With half of the targets at -100, the loss and its gradient are half as large as with an ignore_index of 0 or more.
    against_docs: "paddle.nn.functional.cross_entropy: an ignored target does not contribute to the loss"
    device: any
    case:
      op: cross_entropy
      inputs:
        x: {values: [[0, 1], [0, 1]]}
        target: {dtype: int64, values: [0, -100]}

  - id: paddle-cross-entropy-of-nothing
    title: The mean cross_entropy of an empty tensor is NaN, though that of only ignored targets is 0
    when: {op: cross_entropy, args.reduction: mean, empty: true}
    fails: {dialect: {empty_mean_loss: nan}}
    why: Both are means of no losses.
    category: policy
    device: any
    case:
      op: cross_entropy
      inputs:
        x: {shape: [0, 2], fill: 0}
        target: {dtype: int64, shape: [0], fill: 0}

  - id: paddle-smoothing-refuses-ignored
    title: cross_entropy with label_smoothing refuses an ignored target
    when: {op: cross_entropy, args.label_smoothing: {not: 0}, target.holds: negative}
    fails: {kind: unexpected-error, message: Illegal index value}
    why: It makes each target one-hot first, the ignored ones too.
    case:
      op: cross_entropy
      inputs:
        x: {values: [[0, 1], [0, 1]]}
        target: {dtype: int64, values: [0, -100]}
      args: {label_smoothing: 0.1}

  - id: paddle-smoothing-shapes
    title: cross_entropy with label_smoothing takes the last axis for the classes, and keeps it in the result
    when: {op: cross_entropy, args.label_smoothing: {not: 0}}
    fails:
      - {when: {args.reduction: none}, kind: shape}
      - {when: {args.reduction: none, grad: true}, kind: unexpected-error, message: shape of grad_output}
      - {when: {ndim: {min: 3}}, kind: unexpected-error, message: Illegal index value|InvalidArgument}
    why: Without a reduction the result has shape [N, 1], and [N] without smoothing.
    against_docs: "paddle.nn.functional.cross_entropy: axis is the dimension along which softmax is taken"
    device: any
    case:
      op: cross_entropy
      inputs:
        x: {values: [[0, 1], [0, 2]]}
        target: {dtype: int64, values: [0, 1]}
      args: {label_smoothing: 0.1, reduction: none}

  - id: paddle-binary-cross-entropy-gradient-at-zero
    title: The gradient of binary_cross_entropy_with_logits is off by 1 at a logit of 0
    when: {op: binary_cross_entropy_with_logits, grad: true, holds: zero}
    fails:
      - {output: grad.x, at: x == 0, gives: exact * (y + 0.5) / (y - 0.5)}
      - {output: grad.x, at: x == 0 and y == 0.5, instead: returns garbage}
      - {output: grad.x, at: x == 0, when: {pos_weight: true}, instead: returns garbage}
    why: >-
      It is -1/2 - y there, and should be 1/2 - y. A last layer that starts at zero gets the wrong sign for each
      negative label.
    case:
      op: binary_cross_entropy_with_logits
      inputs:
        x: {values: [0, 1, 2]}
        y: {values: [0, 0, 0]}
      args: {reduction: sum}
      grad: true

  - id: paddle-embedding-zeroes-padding
    title: embedding gives zeros for padding_idx, whatever the table holds
    when: {op: embedding, args.padding_idx: {not: null}}
    fails:
      - {output: values, instead: zeroes the padding row}
      - {kind: missing-error, when: {args.padding_idx: {min: 0}, error: argument}}
    why: PyTorch gives that row of the table, and only keeps its gradient at zero.
    category: documented
    documented_in: "paddle.nn.functional.embedding: it will pad all-zero data when id is padding_idx"
    device: any
    case:
      op: embedding
      inputs:
        x: {values: [[1, 2], [3, 4]]}
        index: {dtype: int64, values: [1, 0]}
      args: {padding_idx: 1}

  - id: paddle-half-embedding-gradient
    title: The gradient of embedding accumulates in float16 or bfloat16
    when: {op: embedding, dtype: halves, grad: true}
    fails: {output: grad, instead: accumulates in half precision}
    why: A row that is taken 3,000 times with an upstream of 1 gets 2048 in float16.
    category: policy
    case:
      op: embedding
      inputs:
        x: {dtype: float16, values: [[1]]}
        index: {dtype: int64, shape: [3000], fill: 0}
      grad: {dtype: float16, shape: [3000, 1], fill: 1}

  - id: paddle-take-along-axis-float-indices
    title: take_along_axis takes float indices, and returns uninitialised memory
    when: {op: take_along_axis, error: dtype, y.dtype: floats}
    fails: missing-error
    why: The kernel has a branch for int32 and one for int64, and none for the rest.
    case:
      op: take_along_axis
      inputs:
        x: {values: [1, 2]}
        y: {values: [0, 1]}
      expect: {error: dtype}

  - id: paddle-searchsorted-of-infinity
    title: searchsorted puts an infinity of either sign last
    when: {op: searchsorted, y.holds: infinite}
    fails: {gives: n}
    why: Minus infinity in [1, 2, 3] goes at 3, and should go at 0.
    case:
      op: searchsorted
      inputs:
        x: {values: [1, 2, 3]}
        y: {values: [-.inf, 2]}

  - id: paddle-group-norm-one-pass
    title: group_norm takes the variance as the mean square less the squared mean
    when: {op: group_norm}
    fails: {instead: takes the variance in one pass}
    why: The two cancel, so float32 values near 300 with a spread of 1 keep two digits.
    category: policy
    case:
      op: group_norm
      inputs:
        x: {values: [[[10000, 10001, 10002]]]}
        weight: {values: [1]}
      args: {num_groups: 1}

  - id: paddle-group-norm-gradient-without-weight
    title: The gradient of group_norm is wrong if there is no weight, or a weight is 0
    when:
      - {op: group_norm, grad: true, weight: false}
      - {op: group_norm, grad: true, weight.holds: zero}
    fails:
      - {output: grad.x, kind: value, instead: returns garbage}
      - {output: grad.weight, gives: 0}
    why: >-
      Without a weight, the mean of the upstream gradient is not subtracted. With one, the kernel divides the result
      by it to get the normalised input back, which a weight of 0 has erased.
    case:
      op: group_norm
      inputs:
        x: {values: [[[1, 2], [4, 8]]]}
      args: {num_groups: 1}
      grad: {values: [[[1, 0], [0, 2]]]}

  - id: paddle-batch-norm-gradient-of-one-parameter
    title: batch_norm with only a weight or only a bias gives it no gradient
    when:
      - {op: batch_norm, grad: true, weight: true, bias: false}
      - {op: batch_norm, grad: true, weight: false, bias: true}
    fails:
      - {kind: shape, message: the answer has no grad}
      - {output: [grad.weight, grad.bias], instead: returns garbage}
      - {kind: unexpected-error, message: dimension is out of bound}
    why: The kernel computes the two gradients only together. A static graph then fetches memory that nothing wrote.
    case:
      op: batch_norm
      inputs:
        x: {values: [[1], [3]]}
        running_mean: {values: [0]}
        running_var: {values: [1]}
        weight: {values: [2]}
      grad: true

  - id: paddle-momentum-in-float32
    title: batch_norm holds its momentum in float32, also beside float64 statistics
    when: {op: batch_norm, dtype: float64, args.training: true}
    fails:
      - {output: new_mean, gives: 'exact + between(-3e-8, 3e-8) * (running_mean - exact) / momentum'}
      - {output: new_var, gives: 'exact + between(-3e-8, 3e-8) * (running_var - exact) / momentum'}
    why: The running statistics are right to about seven digits.
    category: policy
    device: any
    case:
      op: batch_norm
      inputs:
        x: {dtype: float64, values: [[1], [3]]}
        running_mean: {dtype: float64, values: [0]}
        running_var: {dtype: float64, values: [1]}
      args: {training: true}

  - id: paddle-ceil-mode-window-outside
    title: Pooling with ceil_mode adds a window that starts past the input
    when: {op: [max_pool, avg_pool], args.ceil_mode: true, args.stride: [null, {min: 2}]}
    fails:
      - shape
      - {output: grad, instead: returns garbage, when: {grad: true}}
      - {kind: unexpected-error, when: {grad: true}, message: shape|dimension}
    why: Pooling [1, 2] with kernel 1 and stride 2 gives a second element, of no input at all.
    case:
      op: max_pool
      inputs:
        x: {values: [[[1, 2]]]}
      args: {kernel: 1, stride: 2, ceil_mode: true}

  - id: paddle-max-pool-drops-nan
    title: max_pool drops a NaN, depending on where it stands
    when: {op: max_pool, holds: nan}
    fails:
      - {output: values, kind: nonfinite, got: '[^n]*|-inf'}
      - {output: grad, instead: drops NaN}
    why: A NaN is lost if a number follows it in the window, and so are the numbers before it.
    category: policy
    case:
      op: max_pool
      inputs:
        x: {values: [[[.nan, 1, 2, 3]]]}
      args: {kernel: 2}

  - id: paddle-max-pool-floor
    title: max_pool is never below the least float32
    when:
      - {op: max_pool, holds: -inf}
      - {op: max_pool, least: {max: -3.4e+38}}
    fails:
      - {output: values, kind: [value, nonfinite], got: '-3\.402823\d*e\+38'}
      - {output: grad, gives: 0}
    why: The maximum starts from there, also in float64. A window of nothing but minus infinity gives -3.4e38.
    case:
      op: max_pool
      inputs:
        x: {values: [[[-.inf, -.inf, 1, 2]]]}
      args: {kernel: 2}

  - id: paddle-oversized-window
    title: A window that is larger than the padded input is not refused
    when: {op: [max_pool, avg_pool, conv], switch: oversized_window}
    fails:
      - missing-error
      - {kind: crash, when: {op: conv}}
    why: The result's size is found by a division that rounds toward zero. A convolution may then crash the process.
    case:
      op: max_pool
      inputs:
        x: {values: [[[1, 2]]]}
      args: {kernel: 3, stride: 2}
      expect: {error: shape}

  - id: paddle-adaptive-pool-negative-size
    title: adaptive_avg_pool with a negative size crashes the process
    backend: paddle
    when: {op: adaptive_avg_pool, args.output_size: {max: -1}}
    fails: crash
    why: Nothing checks the size before the kernel writes its result.
    case:
      op: adaptive_avg_pool
      inputs:
        x: {shape: [2, 3, 6, 9], fill: 1}
      args: {output_size: -1}
      expect: {error: argument}

  - id: paddle-half-window-gradients
    title: The gradients of pooling and interpolate accumulate in float16 or bfloat16
    when: {op: [max_pool, avg_pool, adaptive_avg_pool, interpolate], dtype: halves, grad: true}
    fails: {output: grad, kind: precision}
    why: One element spread to 3,000 gets 2048 from an upstream of ones in float16.
    category: policy
    case:
      op: adaptive_avg_pool
      inputs:
        x: {dtype: float16, values: [[[1]]]}
      args: {output_size: 3000}
      grad: {dtype: float16, shape: [1, 1, 3000], fill: 1}

  - id: paddle-window-weights-in-float32
    title: interpolate and the gradient of average pooling hold their weights in float32, also beside float64
    when: {op: [avg_pool, adaptive_avg_pool, interpolate], dtype: float64}
    fails:
      - {output: grad, kind: value, error: {max: 1.0e-4}}
      - {when: {op: interpolate}, output: values, kind: value, error: {max: 1.0e-4}}
    why: The gradient of a mean of three is 0.33333334.
    category: policy
    case:
      op: avg_pool
      inputs:
        x: {dtype: float64, values: [[[1, 2, 3]]]}
      args: {kernel: 3}
      grad: {dtype: float64, values: [[[1]]]}

  - id: paddle-interpolate-to-one
    title: interpolate to a size of 1 takes the first element, and not the middle
    when: {op: interpolate, result.dimensions: 1, args.align_corners: false, args.mode: {not: [nearest, area]}}
    fails:
      - {output: values, instead: takes the first element for a size of 1}
      - {output: grad, instead: returns garbage}
      - {when: {args.mode: bicubic}, instead: returns garbage}
    why: The ratio of the sizes is left at 0 there. [0, 10] resized to one element gives 0, and should give 5.
    against_docs: "paddle.nn.functional.interpolate: W_out = (W_in + 0.5) * scale_factor - 0.5 without align_corners"
    case:
      op: interpolate
      inputs:
        x: {values: [[[[2, 10]]]]}
      args: {size: 1, mode: bilinear}

  - id: paddle-conv-transpose-output-padding
    title: conv_transpose refuses an output padding that is below the dilation, but not below the stride
    when: {op: conv_transpose, args.output_padding: {min: 1}, args.dilation: {min: 2}}
    fails: {kind: unexpected-error, message: are inconsistent|are mismatching}
    why: Its check of the argument lets it through, and the kernel then finds that its sizes disagree.
    case:
      op: conv_transpose
      inputs:
        x: {values: [[[1, 2]]]}
        weight: {values: [[[1, 1]]]}
      args: {dilation: 2, output_padding: 1}

  - id: paddle-static-scatter-add-into-nothing
    title: In a static graph, scatter_add into an empty tensor checks no index
    backend: paddle-static
    when: {op: scatter_add, empty: true, invalid: true}
    fails: missing-error
    why: The kernel returns at once, and only dynamic mode checks the indices in Python.
    category: policy
    case:
      op: scatter_add
      inputs:
        x: {shape: [0], fill: 0}
        index: {dtype: int64, values: [0]}
        source: {values: [1]}
      expect: {error: argument}

  - id: paddle-phi-kl-div-edges
    title: The kldiv_loss kernel gives NaN for a sum of nothing, and an infinite gradient for a 0-d batchmean
    backend: paddle-phi
    when:
      - {op: kl_div, empty: true}
      - {op: kl_div, ndim: 0, args.reduction: batchmean}
    fails:
      - {when: {empty: true}, output: values, gives: nan}
      - {when: {ndim: 0}, output: grad, gives: [inf, -inf, nan]}
    why: It fills the result of any empty input with NaN, and takes a 0-d tensor's batch size for 0.
    case:
      op: kl_div
      inputs:
        x: {shape: [0, 1], fill: 0}
        y: {shape: [0, 1], fill: 0}
      args: {reduction: sum}
