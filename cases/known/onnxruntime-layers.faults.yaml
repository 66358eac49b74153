# ONNX Runtime's attention, windows and layers. Each was reproduced with onnxruntime 1.32.0 alone.
backend: onnxruntime
checked: "1.32.0"
faults:
  - id: onnxruntime-attention-mask-for-all-queries
    title: Attention refuses a mask that is shared by all queries
    when:
      - {op: attention, mask.shape: [any, any, 1, any], sizes.queries: {min: 2}}
      - {op: attention, mask.shape: [any, 1, any], sizes.queries: {min: 2}}
      - {op: attention, mask.shape: [1, any], sizes.queries: {min: 2}}
    fails: {kind: unexpected-error, message: inconsistent q_sequence_length}
    why: That is the usual padding mask, of shape [batch, 1, 1, keys].
    against_docs: "ONNX's Attention: the mask must be broadcastable to (batch, heads, queries, keys)"
    case:
      op: attention
      inputs:
        q: {shape: [1, 1, 2, 1], values: [1, 1]}
        k: {shape: [1, 1, 2, 1], values: [0, 0]}
        v: {shape: [1, 1, 2, 1], values: [1, 3]}
        mask: {dtype: bool, shape: [1, 1, 1, 2], values: [true, false]}

  - id: onnxruntime-attention-least-mask
    title: Attention takes the dtype's least finite value in a mask for minus infinity
    when:
      - {op: attention, mask.dtype: float16, mask.least: {max: -65504}}
      - {op: attention, mask.dtype: float32, mask.least: {max: -3.4e+38}}
    fails: {gives: 0}
    why: A row whose mask is all that value gives zeros. Adding one number to each score changes no weight.
    against_docs: "ONNX's Attention: a float mask is added to the attention score"
    case:
      op: attention
      inputs:
        q: {dtype: float16, shape: [1, 1, 1, 1], values: [0]}
        k: {dtype: float16, shape: [1, 1, 2, 1], values: [0, 0]}
        v: {dtype: float16, shape: [1, 1, 2, 1], values: [1, 3]}
        mask: {dtype: float16, values: [[-65504, -65504]]}

  - id: onnxruntime-max-pool-drops-nan
    title: MaxPool drops a NaN, depending on where it stands
    when: {op: max_pool, holds: nan}
    fails:
      - {kind: nonfinite, instead: drops NaN}
      # In a vector register, a NaN also wipes out the elements before it.
      - {kind: nonfinite, when: {ndim: {min: 4}}, got: '[^n]*|-inf'}
    why: The maximum of the window [nan, 1] is 1. That of a larger one can be any of its elements, or minus infinity.
    category: policy
    case:
      op: max_pool
      inputs:
        x: {shape: [1, 1, 1, 4], values: [.nan, 1, 2, 3]}
      args: {kernel: [1, 2]}

  - id: onnxruntime-max-pool-floor
    title: MaxPool of nothing but minus infinity can be the least finite value
    when: {op: max_pool, holds: -inf}
    fails: {kind: nonfinite, got: '-3\.402823\d*e\+38|-1\.797\d*e\+308'}
    why: The maximum starts from there.
    category: policy
    case:
      op: max_pool
      inputs:
        x: {values: [[[-.inf, -.inf, 1, 2]]]}
      args: {kernel: 2}

  - id: onnxruntime-conv-transpose-output-padding
    title: ConvTranspose refuses an output padding that is below the dilation, but not below the stride
    when: {op: conv_transpose, args.output_padding: {min: 1}, args.dilation: {min: 2}}
    fails: {kind: unexpected-error, message: may be too large for stride}
    why: It checks the padding against the stride alone.
    against_docs: "ONNX's ConvTranspose: each output_padding must be less than the corresponding stride/dilation"
    case:
      op: conv_transpose
      inputs:
        x: {values: [[[1, 2]]]}
        weight: {values: [[[1, 1]]]}
      args: {dilation: 2, output_padding: 1}

  - id: onnxruntime-resize-mixes-channels
    title: Linear Resize of a 3-D tensor spreads a NaN or an infinity to other channels
    when: {op: interpolate, ndim: 3, args.mode: linear, holds: nonfinite}
    fails: {kind: nonfinite, got: nan}
    why: It interpolates along all three axes, and gives the next channel and the next image the weight 0.
    category: policy
    case:
      op: interpolate
      inputs:
        x: {values: [[[1, 2], [.nan, .nan]]]}
      args: {size: 4, mode: linear}

  - id: onnxruntime-group-norm-one-pass
    title: GroupNormalization takes the variance as the mean square less the squared mean
    when: {op: group_norm}
    fails: {instead: takes the variance in one pass}
    why: The two cancel, so float32 values near 300 with a spread of 1 keep two digits.
    category: documented
    documented_in: "ONNX's GroupNormalization: the body of its function"
    case:
      op: group_norm
      inputs:
        x: {values: [[[10000, 10001, 10002]]]}
        weight: {values: [1]}
        bias: {values: [0]}
      args: {num_groups: 1}

  - id: onnxruntime-functions-of-nothing
    title: GroupNormalization and SoftmaxCrossEntropyLoss refuse an empty tensor
    when: {op: [group_norm, cross_entropy], empty: true}
    fails: {kind: unexpected-error, message: Reshape node}
    why: The bodies of ONNX's functions reshape with a -1 or a 0, which an empty tensor leaves undetermined.
    category: policy
    case:
      op: group_norm
      inputs:
        x: {shape: [0, 2], fill: 0}
        weight: {values: [1, 1]}
        bias: {values: [0, 0]}
      args: {num_groups: 1}

  - id: onnxruntime-cross-entropy-fewer-targets
    title: SoftmaxCrossEntropyLoss takes fewer targets than rows
    when: {op: cross_entropy, error: shape}
    fails: missing-error
    why: The rows that have no target are left out of the loss, without a word.
    against_docs: "ONNX's SoftmaxCrossEntropyLoss: labels has shape [batch_size, D1, ..., Dk]"
    case:
      op: cross_entropy
      inputs:
        x: {values: [[1, 2], [3, 5], [0, 0]]}
        target: {dtype: int64, values: [0, 1]}
      expect: {error: shape}

  - id: onnxruntime-momentum-in-float32
    title: BatchNormalization holds its momentum in float32, also beside float64 statistics
    when: {op: batch_norm, dtype: float64, args.training: true}
    fails:
      - {output: new_mean, gives: 'exact + between(-3e-8, 3e-8) * (running_mean - exact) / momentum'}
      - {output: new_var, gives: 'exact + between(-3e-8, 3e-8) * (running_var - exact) / momentum'}
    why: The running statistics are right to about seven digits.
    category: documented
    documented_in: "ONNX's BatchNormalization: momentum is a FLOAT attribute"
    case:
      op: batch_norm
      inputs:
        x: {dtype: float64, values: [[1], [3]]}
        running_mean: {dtype: float64, values: [0]}
        running_var: {dtype: float64, values: [1]}
        weight: {dtype: float64, values: [1]}
        bias: {dtype: float64, values: [0]}
      args: {training: true}
