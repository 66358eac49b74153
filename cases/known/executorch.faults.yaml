# The kernels in ExecuTorch's Python runtime: the optimized ones, and the portable ones for the rest.
# Each was reproduced with executorch 1.4.1 alone. A kernel implements an ATen operator, so the docs that it
# contradicts are PyTorch's.
backend: executorch
checked: "1.4.1"
faults:
  - id: executorch-sum-of-scalar
    title: sum of a 0-d tensor over axis 0 aborts the process
    when: {op: sum, ndim: 0, axis_form: [one, list], invalid: false}
    fails: {kind: crash, message: Dimension out of range}
    why: The argument check accepts the axis, and then the kernel asks the tensor for that axis's size.
    case:
      op: sum
      inputs:
        x: {values: 3}
      args: {axis: 0}

  - id: executorch-extreme-of-empty
    title: amax and amin of an empty tensor abort the process
    when: {op: [amax, amin], empty: true}
    fails: {kind: crash, message: Input tensor must be nonempty}
    why: >-
      An assertion stands where an error code belongs. It also stops valid calls, such as shape [0, 3] over
      axis 1, whose result is empty.
    case:
      op: amax
      inputs:
        x: {shape: [0, 3], fill: 0}
      args: {axis: 1}

  - id: executorch-argmax-of-empty
    title: argmax and argmin of a whole empty tensor abort the process
    when: {op: [argmax, argmin], empty: true, axis_form: all}
    fails: crash
    why: With an axis the call is refused. Without one it reaches an assertion.
    case:
      op: argmax
      inputs:
        x: {shape: [0], values: []}
      expect: {error: shape}

  - id: executorch-log-softmax-of-empty
    title: log_softmax of an empty tensor divides by zero and kills the process
    when: {op: log_softmax, empty: true, invalid: false}
    fails: {kind: crash, message: Floating point exception}
    why: The optimized kernel divides by a dimension to size its chunks.
    case:
      op: log_softmax
      inputs:
        x: {shape: [2, 0], fill: 0}

  - id: executorch-cumsum-of-scalar
    title: cumsum refuses a 0-d tensor
    when: {op: cumsum, ndim: 0}
    fails: {kind: unexpected-error, message: Dimension should be between 0 and -1}
    why: Its check leaves a 0-d tensor no valid axis. ATen's cumsum takes 0 and -1, as ExecuTorch's other kernels do.
    case:
      op: cumsum
      inputs:
        x: {values: 3}
      args: {axis: 0}

  - id: executorch-sum-through-float32
    title: sum along one axis adds float64 and integers in float32
    when:
      op: sum
      dtype: [float64, ints]
      casts: false
      axis_form: [one, list]
      axis_count: 1
    fails: {instead: accumulates in float32}
    why: >-
      The fast path for one axis has a float32 accumulator whatever the dtype. The int64 sum of
      [16777216, 1] is 16777216, and the float64 sum of [1, 2^-30] is 1. Sums over several axes, or all, are right.
    against_docs: "torch.sum: returns the sum of each row of the input tensor in the given dimension"
    case:
      op: sum
      inputs:
        x: {dtype: int64, values: [16777216, 1]}
      args: {axis: 0}

  - id: executorch-sum-casts-last
    title: sum into float16 or bfloat16 casts the total, not the input
    when: {op: sum, casts: true, result.dtype: halves}
    fails: {instead: computes in float32}
    why: With dtype=float16, 4097 should become 4096 first, so that [4097, -4096] sums to 0. It sums to 1.
    against_docs: "torch.sum: the input tensor is casted to dtype before the operation is performed"
    case:
      op: sum
      inputs:
        x: {values: [4097, -4096]}
      args: {axis: 0, dtype: float16}

  - id: executorch-half-cumsum
    title: cumsum accumulates in float16 or bfloat16
    when: {op: cumsum, result.dtype: halves, length: {min: 3}}
    fails: {instead: accumulates in half precision}
    why: Each prefix is added to the one before it as stored, so 600 bfloat16 ones end at 256.
    category: policy
    case:
      op: cumsum
      inputs:
        x: {dtype: bfloat16, shape: [600], fill: 1}
      args: {axis: 0}

  - id: executorch-half-prod
    title: prod multiplies in float16 or bfloat16
    when: {op: prod, result.dtype: halves, length: {min: 3}}
    fails: {instead: accumulates in half precision}
    why: Each partial product is rounded to the dtype, so in float16 [1024, 1024, 1/1024] gives infinity.
    category: policy
    case:
      op: prod
      inputs:
        x: {dtype: float16, values: [1024, 1024, 0.0009765625]}

  - id: executorch-half-var
    title: var accumulates in float16 or bfloat16
    when: {op: var, result.dtype: halves, length: {min: 2}}
    fails: {instead: accumulates in half precision}
    why: >-
      The mean, the squares and the count are all held in the dtype. The variance of two float16 values of
      40000 is infinite, and that of 4,096 alternating ones and minus ones is 0.5.
    category: policy
    case:
      op: var
      inputs:
        x: {dtype: float16, values: [40000, 40000]}
      args: {axis: 0}

  - id: executorch-half-index-add
    title: index_put accumulates in float16 or bfloat16
    when: {op: index_add, dtype: halves, index.duplicates: {min: 2}}
    fails: {instead: accumulates in half precision}
    why: index_add is lowered to index_put, which adds each value straight into the result.
    category: policy
    case:
      op: index_add
      inputs:
        x: {dtype: bfloat16, values: [256]}
        index: {dtype: int64, values: [0, 0]}
        source: {dtype: bfloat16, values: [1, 1]}

  - id: executorch-half-log-softmax
    title: log_softmax rounds its intermediate values to float16 or bfloat16
    when: {op: log_softmax, dtype: halves, length: {min: 2}}
    fails: {instead: rounds every step}
    why: The float16 log_softmax of [0, 0.25] ends in -0.5757, where the nearest float16 is -0.5762.
    category: policy
    case:
      op: log_softmax
      inputs:
        x: {dtype: float16, values: [0, 0.25]}

  - id: executorch-var-without-freedom
    title: var is NaN, not infinite, when the correction leaves no degrees of freedom
    when: {op: var, result.holds: inf, args.correction: {min: 1}}
    fails: {dialect: {no_freedom: nan}}
    why: The kernel fills its result with NaN if the divisor is not positive.
    against_docs: "torch.var: the divisor is max(0, N - correction)"
    case:
      op: var
      inputs:
        x: {values: [1, 2]}
      args: {axis: 0, correction: 2}

  - id: executorch-layer-norm-one-pass
    title: layer_norm of a short row takes the variance as E[x^2] - E[x]^2, in float32
    when: {op: layer_norm, length: {max: 255}}
    fails:
      gives: >-
        m = float32(float32_sum(x) / n);
        v = float32(float32(float32_sum(float32(x) * x) / n) - float32(m * m));
        (x - m) / float32(sqrt(float32(v + float32(stored(eps))))) * weight + bias
    why: >-
      Rows of under 256 elements take a scalar path. A large mean cancels the variance there, which may go
      negative and give NaN, and float64 keeps only seven digits.
    against_docs: "torch.nn.LayerNorm: the variance is torch.var(input, correction=0)"
    case:
      op: layer_norm
      inputs:
        x: {values: [1000, 1000.125, 1000.25]}

  - id: executorch-half-layer-norm
    title: layer_norm of a long float16 or bfloat16 row reads pairs of elements as float32
    when: {op: layer_norm, dtype: halves, length: {min: 256}}
    fails: {instead: returns garbage}
    why: >-
      From 256 elements on, the mean and the variance come from a loop that loads the row's bytes as float32, and
      covers about half of them. A NaN elsewhere leaves its neighbours finite. On normally distributed rows,
      results are off by more than 1.
    against_docs: "torch.nn.LayerNorm: the mean and standard deviation are calculated over the last D dimensions"
    case:
      op: layer_norm
      inputs:
        x: {dtype: float16, shape: [256], fill: 0, set: [{at: [0], value: 16}]}

  - id: executorch-cumsum-channels-last
    title: cumsum of a channels-last tensor runs along the wrong axis
    when: {op: cumsum, layout: nhwc, axes: {min: 1}}
    fails: {instead: reads and writes in another layout}
    why: The kernel accepts the dim order, and then indexes the memory as if it were contiguous.
    against_docs: "torch.cumsum: returns the cumulative sum of elements of input in the dimension dim"
    case:
      op: cumsum
      inputs:
        x: {shape: [1, 2, 1, 3], fill: arange, layout: nhwc}
      args: {axis: 1}

  - id: executorch-log-softmax-channels-last
    title: log_softmax of a channels-last tensor normalises the wrong elements
    when:
      - {op: log_softmax, layout: nhwc}
      - {op: log_softmax, out.layout: nhwc}
    fails: {instead: reads and writes in another layout}
    why: The optimized kernel accepts the dim order, and then indexes the memory as if it were contiguous.
    against_docs: "torch.nn.functional.log_softmax: it is computed along dim"
    case:
      op: log_softmax
      inputs:
        x: {shape: [1, 2, 1, 3], fill: arange, layout: nhwc}
      args: {axis: 1}

  - id: executorch-softmax-channels-last
    title: softmax of a channels-last tensor is wrong, and can write past its result
    when: {op: softmax, layout: nhwc, axes: {min: 1}}
    fails:
      - {instead: returns garbage}
      - {kind: [unwritten, input-changed, out-of-bounds, crash]}
    why: >-
      It takes the axis's stride from the tensor, but counts rows as if the tensor were contiguous. Along
      the channels most of the result is left unwritten, and along the height it overruns the heap.
    against_docs: "torch.nn.functional.softmax: every slice along dim sums to 1"
    case:
      op: softmax
      inputs:
        x: {shape: [1, 2, 1, 3], fill: arange, layout: nhwc}
      args: {axis: 1}

  - id: executorch-reduction-channels-last
    title: A reduction of a channels-last tensor stores its result in the wrong order
    when:
      - {op: [var, prod, any, amax, amin, argmax, argmin], layout: nhwc, args.keepdims: true, axes: {not: 1}}
      - {op: [var, prod], out.layout: nhwc}
    fails: {instead: writes in another layout}
    why: These kernels accept a channels-last result, and fill it as if it were contiguous. sum and mean refuse it.
    against_docs: "torch.var: calculates the variance over the dimensions specified by dim"
    case:
      op: var
      inputs:
        x: {shape: [1, 2, 2, 2], values: [0, 1, 0, 2, 0, 3, 0, 4], layout: nhwc}
      args: {axis: 3, keepdims: true}

  - id: executorch-matmul-of-no-terms
    title: mm and bmm with an inner size of zero leave their result unwritten
    when: {op: matmul, length: 0, result.empty: false}
    fails:
      - unwritten
      - {instead: returns garbage}
    why: The optimized kernels return early if an operand is empty, though the result is not and should be zeros.
    case:
      op: matmul
      inputs:
        x: {shape: [2, 0], fill: 0}
        y: {shape: [0, 2], fill: 0}
      out: {}

  - id: executorch-bmm-inner-sizes
    title: bmm does not compare its operands' inner sizes
    when: {op: matmul, ndim: 3, error: shape}
    fails: missing-error
    why: It multiplies shapes [2, 2, 3] and [2, 2, 2], reading past the end of the second operand.
    against_docs: "torch.bmm: a (b, n, m) tensor is multiplied by a (b, m, p) tensor"
    case:
      op: matmul
      inputs:
        x: {shape: [2, 2, 3], fill: 1}
        y: {shape: [2, 2, 2], fill: 1}
      expect: {error: shape}

  - id: executorch-log-softmax-of-scalar
    title: log_softmax of a 0-d NaN or infinity is 0
    when: {op: log_softmax, ndim: 0, holds: nonfinite}
    fails: {kind: nonfinite, got: '0\.0'}
    why: The kernel writes 0 for any 0-d tensor without reading it. A vector of the same one element gives NaN.
    category: policy
    case:
      op: log_softmax
      inputs:
        x: {values: nan}

  - id: executorch-several-axes-channels-last
    title: A reduction over several axes of a channels-last tensor reads the wrong memory
    when: {op: [var, any, amax, amin], layout: nhwc, axis_count: {min: 2}}
    fails:
      - {instead: returns garbage}
      - crash
    why: >-
      The walk from one reduced axis to the next holds only for contiguous strides. It visits the wrong elements,
      and leaves the tensor: with NaN in the memory around it, the variance of [1, 2, 4, 8] is NaN.
    against_docs: "torch.var: calculates the variance over the dimensions specified by dim"
    case:
      op: var
      inputs:
        x: {shape: [1, 2, 1, 2], values: [1, 2, 4, 8], layout: nhwc}
      args: {axis: [1, 2, 3]}

  - id: executorch-layer-norm-channels-last
    title: layer_norm of a channels-last tensor normalises the wrong elements
    when:
      - {op: layer_norm, layout: nhwc}
      - {op: layer_norm, out.layout: nhwc}
    fails: {instead: reads and writes in another layout}
    why: >-
      The kernel accepts the dim order, and then takes neighbours in memory for a row. The rows [0, 1] and [3, 2]
      of shape [1, 2, 1, 2] give [-1, -1] and [1, 1].
    against_docs: >-
      torch.nn.LayerNorm: the mean and standard deviation are calculated over the last D dimensions
    case:
      op: layer_norm
      inputs:
        x: {shape: [1, 2, 1, 2], values: [0, 1, 3, 2], layout: nhwc}
