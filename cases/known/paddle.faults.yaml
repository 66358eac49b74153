# PaddlePaddle's CPU build. Each was reproduced with paddlepaddle 3.3.1 alone.
# An entry with `device: any` has its cause in Python code that every device shares. None was tried on a GPU.
backend: [paddle, paddle-static]
checked: "3.3.1"
device: cpu
faults:
  - id: paddle-extreme-of-nothing
    title: amax, amin, argmax and argmin of no elements return uninitialised memory
    when: {op: [amax, amin, argmax, argmin], empty: true, error: shape}
    fails: missing-error
    why: The kernels allocate the result and return if the input is empty, even if the result is not.
    case:
      op: amax
      inputs:
        x: {shape: [0, 2], fill: 0}
      args: {axis: 0}
      expect: {error: shape}

  - id: paddle-extreme-gradient-of-high-rank
    title: Over several axes of a 5-D or 6-D tensor, the gradient of amax and amin is uninitialised memory
    depends_on: what the uninitialised memory happens to hold
    when: {op: [amax, amin], grad: true, ndim: [5, 6], axis_count: {min: 2}, along_all: false}
    fails: {output: grad, instead: returns garbage}
    why: >-
      The branches of AMaxOrAMinGradFunctor for these ranks are commented out, so nothing is written. One axis, all
      axes and the other ranks are right.
    against_docs: "paddle.amax: amax evenly distributes gradient between equal values"
    # With ties, no element of the gradient is a number that memory is likely to hold, such as 0.
    case:
      op: amax
      inputs:
        x: {shape: [1, 1, 2, 2, 2], fill: 1}
      args: {axis: [3, 4]}
      grad: {values: [[[11, 13]]]}

  - id: paddle-argmax-beside-nan
    title: argmax and argmin skip a NaN
    when: {op: [argmax, argmin], holds: nan, length: {min: 2}}
    fails: {instead: drops NaN}
    why: argmax of [1, nan, 2] is 2, though amax of the same row is NaN.
    category: policy
    case:
      op: argmax
      inputs:
        x: {values: [1, nan, 2]}

  - id: paddle-argmax-of-scalar
    title: argmax and argmin of a 0-d tensor with keepdim have a dimension
    when: {op: [argmax, argmin], ndim: 0, axis_form: one, args.keepdims: true}
    fails: shape
    why: Along axis 0 or -1 the result has shape [1]. With no axis it has shape [].
    against_docs: "paddle.argmax: with keepdim, the dimensions will be same as input x"
    case:
      op: argmax
      inputs:
        x: {values: 3}
      args: {axis: 0, keepdims: true}

  - id: paddle-median-of-no-integers
    title: The median of no integers is the dtype's least value
    when: {op: [median, nanmedian], dtype: ints, empty: true, error: shape}
    fails: missing-error
    why: The result is filled with NaN, cast to the integer dtype.
    category: policy
    case:
      op: median
      inputs:
        x: {dtype: int32, shape: [0], values: []}
      expect: {error: shape}

  - id: paddle-strided-destination
    title: A strided out= is written as if it were contiguous
    backend: paddle
    when: {out.layout: [strided, sliced, custom]}
    fails:
      - {output: values, instead: writes in another layout}
      - {kind: [unwritten, out-of-bounds]}
    why: >-
      The kernel keeps the destination's memory and drops its strides. cumsum([1, 2], out=base[::2]) leaves
      base as [1, 3, 0, 0], and so overwrites an element that the view does not hold.
    against_docs: "paddle.cumsum: the result will be stored in out"
    case:
      op: cumsum
      inputs:
        x: {dtype: int64, values: [1, 2]}
      args: {axis: 0}
      out: {layout: strided}

  - id: paddle-softmax-floor
    title: softmax has a floor of exp(-64), even for masked elements
    when:
      - {op: softmax, spread: {min: 64}}
      - {op: softmax, holds: infinite}
    fails:
      - {output: values, gives: 'terms = exp(maximum(x - max(x), -64)); terms / sum(terms)'}
      - {output: grad, gives: y * (grad - sum(grad * y))}
    why: The kernel clips x - max at -64, so softmax of [0, -inf] ends in 1.6e-28 and not in 0.
    category: policy
    case:
      op: softmax
      inputs:
        x: {values: [0, -inf]}

  - id: paddle-log-softmax-floor
    title: log_softmax is never much below -64
    when:
      - {op: log_softmax, spread: {min: 64}}
      - {op: log_softmax, holds: infinite}
    fails:
      - {output: values, gives: 'gap = maximum(x - max(x), -64); gap - log(sum(exp(gap)))'}
      - {output: grad, gives: grad - exp(y) * sum(grad)}
    why: The kernel clips x - max at -64, so log_softmax of [0, -100] is [0, -64].
    against_docs: "paddle.nn.functional.log_softmax: log(softmax(x))"
    case:
      op: log_softmax
      inputs:
        x: {values: [0, -100]}

  - id: paddle-softmax-drops-nan
    title: softmax of a float32 row of eight or more turns NaN into a number
    when: {op: softmax, dtype: float32, result.holds: nan, length: {min: 8}}
    fails:
      - kind: nonfinite
        output: values
        gives: >-
          gap = x - max(where(isnan(x), -inf, x)); terms = exp(where(gap > -64, gap, -64)); terms / sum(terms)
      - {kind: nonfinite, output: values, gives: 1 / n}
    why: >-
      The vectorised clip at -64 replaces NaN too. A NaN acts as a masked element, and a row with an infinity
      comes out uniform. Shorter rows and float64 are right.
    against_docs: "paddle.nn.functional.softmax: exp(x) / sum(exp(x))"
    case:
      op: softmax
      inputs:
        x: {values: [1, nan, 2, 2, 2, 2, 2, 2]}

  - id: paddle-logsumexp-of-infinity
    title: logsumexp is NaN where it should be infinite
    when: {op: logsumexp, result.holds: infinite, empty: false}
    fails: {kind: nonfinite, gives: 'where(isinf(max(x)), nan, exact)'}
    why: It subtracts the row's maximum even if that is infinite, so a fully masked row gives NaN.
    against_docs: "paddle.logsumexp: log(sum(exp(x)))"
    case:
      op: logsumexp
      inputs:
        x: {values: [-inf, -inf]}

  - id: paddle-logcumsumexp-nonfinite
    title: logcumsumexp drops NaN, and mishandles infinities
    when: {op: logcumsumexp, holds: nonfinite}
    fails:
      - kind: nonfinite
        output: values
        gives: >-
          doubled = log(2) * cumsum(isnan(x)) * (1 + between(-1, 1) * u * (n + 64));
          maximum(logcumsumexp(where(isnan(x), -inf, x) - doubled) + doubled, -largest)
      - {kind: nonfinite, output: values, gives: 'where(cumsum(x == inf) > 1, nan, exact)'}
    why: >-
      The scan starts from the least finite value, so a leading -inf or NaN gives -3.4e38. A later NaN counts as
      a copy of the prefix before it, and two infinities give NaN.
    against_docs: "paddle.logcumsumexp: the first element of the result is the same as the first of the input"
    case:
      op: logcumsumexp
      inputs:
        x: {values: [-inf, 1]}
      args: {axis: 0}

  - id: paddle-prod-gradient-at-zero
    title: The gradient of prod is NaN at a zero
    when: {op: prod, grad: true, holds: zero}
    fails: {output: grad, gives: 'where(x == 0, nan, exact)'}
    why: It divides the product by each element. For [2, 0, 3] that gives [0, nan, 0], not [0, 6, 0].
    case:
      op: prod
      inputs:
        x: {values: [2, 0, 3]}
      grad: true

  - id: paddle-cumprod-of-scalar
    title: cumprod refuses axis -1 of a 0-d tensor
    when: {op: cumprod, ndim: 0, args.axis: -1}
    fails: {kind: unexpected-error, message: opposite rank}
    why: It takes axis 0 of the same tensor, and the other scans take both.
    category: policy
    case:
      op: cumprod
      inputs:
        x: {values: 3}
      args: {axis: -1}

  - id: paddle-integer-mean-through-float32
    title: The mean of integers is taken in float32
    when: {op: mean, result.dtype: ints, magnitude: {min: 256}}
    fails: {instead: computes in float32}
    why: The mean of the one int64 16777217 is 16777216.
    against_docs: "paddle.mean: computes the mean of the elements, and takes int32 and int64"
    case:
      op: mean
      inputs:
        x: {dtype: int64, values: [16777217]}
      dialect: {int_mean: truncate}

  - id: paddle-integer-matmul-through-float32
    title: matmul of integers is taken in float32
    when: {op: matmul, dtype: ints, any.magnitude: {min: 256}}
    fails: {instead: computes in float32}
    why: In int64, [[16777217]] times [[1]] is [[16777216]].
    against_docs: "paddle.matmul: its behavior is consistent with np.matmul"
    case:
      op: matmul
      inputs:
        x: {dtype: int64, values: [[16777217]]}
        y: {dtype: int64, values: [[1]]}

  - id: paddle-matmul-gradient-of-batch
    title: The gradient of matmul fails for a batch that is broadcast to a higher rank
    when:
      - {op: matmul, grad: true, ndim: 3, y.ndim: {min: 4}}
      - {op: matmul, grad: true, ndim: 4, y.ndim: {min: 5}}
      - {op: matmul, grad: true, ndim: {min: 4}, y.ndim: 3}
      - {op: matmul, grad: true, ndim: {min: 5}, y.ndim: 4}
      - {op: matmul, grad: true, ndim: {min: 5}, y.ndim: {min: 5}, any.ndim: {min: 6}}
    fails: {kind: unexpected-error, message: Input dimension size should be equal to}
    why: The forward pass broadcasts shapes [2, 1, 1, 2] and [3, 2, 1]. Summing the second's gradient raises.
    against_docs: "paddle.matmul: it follows the complete broadcast rules"
    case:
      op: matmul
      inputs:
        x: {shape: [2, 1, 1, 2], fill: 1}
        y: {shape: [3, 2, 1], fill: 1}
      grad: true

  - id: paddle-empty-matmul-batch
    title: matmul of an empty operand does not broadcast batches of different ranks
    when:
      - {op: matmul, any.empty: true, ndim: 3, y.ndim: {min: 4}}
      - {op: matmul, any.empty: true, ndim: 4, y.ndim: {min: 5}}
      - {op: matmul, any.empty: true, ndim: {min: 4}, y.ndim: 3}
      - {op: matmul, any.empty: true, ndim: {min: 5}, y.ndim: 4}
      - {op: matmul, any.empty: true, ndim: {min: 5}, y.ndim: {min: 5}, any.ndim: {min: 6}}
    fails: {kind: shape, output: values, gives: 0}
    why: >-
      The result takes the batch dimensions of the operand of higher rank as they are. Shapes [3, 2, 0] and
      [1, 1, 0, 2] give [1, 1, 2, 2], and not [1, 3, 2, 2].
    against_docs: "paddle.matmul: it follows the complete broadcast rules"
    case:
      op: matmul
      inputs:
        x: {shape: [3, 2, 0], fill: 0}
        y: {shape: [1, 1, 0, 2], fill: 0}

  - id: paddle-integer-matmul-batch
    title: matmul of integers overruns its result when batches of different ranks broadcast
    when:
      - {op: matmul, dtype: ints, ndim: 3, y.ndim: {min: 4}}
      - {op: matmul, dtype: ints, ndim: 4, y.ndim: {min: 5}}
      - {op: matmul, dtype: ints, ndim: {min: 4}, y.ndim: 3}
      - {op: matmul, dtype: ints, ndim: {min: 5}, y.ndim: 4}
      - {op: matmul, dtype: ints, ndim: {min: 5}, y.ndim: {min: 5}, any.ndim: {min: 6}}
    fails:
      - {kind: shape, output: values, instead: returns garbage}
      - {kind: [crash, timeout]}
    why: >-
      The result gets only the batch dimensions of the operand of higher rank, and the heap is corrupted. In int32,
      shapes [4, 2, 3] and [1, 1, 3, 2] crash or hang the process. Floats are right.
    against_docs: "paddle.matmul: it follows the complete broadcast rules"
    # So small that the overrun stays within the least block of malloc, and spares the cases after it.
    case:
      op: matmul
      inputs:
        x: {dtype: int32, shape: [2, 1, 1], fill: 1}
        y: {dtype: int32, shape: [1, 1, 1, 1], fill: 1}

  - id: paddle-matmul-mixed-dtypes
    title: matmul takes some operands of different dtypes, and refuses others
    when: {op: matmul, mixed_dtypes: true, error: dtype}
    fails: missing-error
    why: Dynamic mode takes float32 by int32. It refuses float32 by float64, which a static graph takes.
    category: policy
    case:
      op: matmul
      inputs:
        x: {values: [[1]]}
        y: {dtype: int32, values: [[1]]}
      expect: {error: dtype}

  - id: paddle-sum-of-empty-ignores-dtype
    title: The sum of an empty tensor ignores dtype
    backend: [paddle, paddle-static, paddle-phi]
    when: {op: [sum, nansum], empty: true, casts: true}
    fails: dtype
    why: The sum of float32 shape [2, 0] with dtype=float64 is float32.
    against_docs: "paddle.sum: dtype is the dtype of the output"
    case:
      op: nansum
      inputs:
        x: {shape: [2, 0], fill: 0}
      args: {axis: 1, dtype: float64}

  - id: paddle-static-empty-nansum-gradient
    title: In a static graph, nansum of an empty tensor has no gradient when dtype differs from the input's
    backend: paddle-static
    when: {op: nansum, empty: true, casts: true, grad: true}
    fails: {kind: unexpected-error, message: does not match the type of data}
    why: The gradient of an empty sum keeps the upstream's dtype, which the backward pass of the NaN mask refuses.
    case:
      op: nansum
      inputs:
        x: {shape: [0], fill: 0}
      args: {dtype: float64}
      grad: true

  - id: paddle-sum-into-half
    title: A sum into float16 or bfloat16 accumulates in that dtype
    backend: [paddle, paddle-static, paddle-phi]
    when: {op: [sum, nansum], casts: true, result.dtype: halves, length: {min: 3}}
    fails:
      - {instead: accumulates in half precision}
      - {when: {axis_count: {min: 2}}, instead: accumulates in half precision in any order}
    why: >-
      Input that is already float16 gets a float32 accumulator, and input that is cast does not. With
      dtype=float16, the float32 values [2048, 1, 1] sum to 2048.
    category: policy
    case:
      op: nansum
      inputs:
        x: {values: [2048, 1, 1]}
      args: {dtype: float16}

  - id: paddle-half-sum-casts-last
    title: A sum of float16 or bfloat16 casts the total, not the input
    backend: [paddle, paddle-static, paddle-phi]
    when: {op: [sum, nansum], casts: true, dtype: halves}
    fails:
      - {output: values, instead: casts last}
      - {output: values, instead: computes in float32}
    why: With dtype=int64, [1.5, 1.5] sums to 2 from float32, and to 3 from float16.
    category: policy
    case:
      op: sum
      inputs:
        x: {dtype: float16, values: [1.5, 1.5]}
      args: {dtype: int64}

  - id: paddle-phi-nansum-gradient-with-dtype
    title: The nansum kernel has no gradient when dtype differs from the input's
    backend: paddle-phi
    when: {op: nansum, grad: true, casts: true}
    fails: {kind: unexpected-error, message: does not match the type of data}
    why: The backward kernel is chosen by the upstream's dtype, and reads the input as that dtype too.
    case:
      op: nansum
      inputs:
        x: {values: [1, 2]}
      args: {dtype: float64}
      grad: true

  - id: paddle-phi-var-beyond-freedom
    title: The var and std kernels give 0 when the correction exceeds the number of elements
    backend: paddle-phi
    when: {op: [var, std], args.correction: {min: 1}, result.holds: nonfinite}
    fails: {output: values, gives: 'where(correction > n, 0, exact)'}
    why: The variance of [1, 2] is infinite with a correction of 2, and 0 with one of 3. paddle.var gives infinity.
    category: policy
    case:
      op: var
      inputs:
        x: {values: [1, 2]}
      args: {correction: 3}

  - id: paddle-phi-std-of-infinite-variance
    title: The std kernel gives NaN for an infinite float32 variance, among eight results or more
    backend: paddle-phi
    when: {op: std, dtype: float32, result.holds: inf, result.size: {min: 8}}
    fails: {output: values, gives: 'where(isinf(exact), nan, exact)'}
    why: >-
      The vectorised square root of inf is NaN, as it is in paddle.sqrt. With a correction of 2, seven rows of [1, -1]
      give inf, and eight give NaN.
    case:
      op: std
      inputs:
        x: {values: [[1, 1, 1, 1, 1, 1, 1, 1], [-1, -1, -1, -1, -1, -1, -1, -1]]}
      args: {axis: 0, correction: 2}

  - id: paddle-phi-small-std-gradient
    title: The std kernel has a gradient of 0 where the result is below 1e-15
    backend: paddle-phi
    when: {op: std, grad: true, result.smallest_magnitude: {max: 1e-15}}
    fails: {output: grad, gives: 'where(y <= 1e-15, 0, exact)'}
    why: >-
      It takes such a result for zero, in float64 too. At [1e-16, -1e-16] the gradient is [0, 0], where paddle.std
      gives [0.5, -0.5].
    category: policy
    case:
      op: std
      inputs:
        x: {dtype: float64, values: [1e-16, -1e-16]}
      args: {correction: 0}
      grad: true

  - id: paddle-std-gradient-at-zero
    title: The gradient of std is NaN for equal elements
    when: {op: std, grad: true, result.holds: zero}
    fails: {output: grad, gives: 'where(y == 0, nan, exact)'}
    why: On a CPU it is the square root of var, whose derivative at 0 is infinite. The std kernel gives 0.
    category: policy
    case:
      op: std
      inputs:
        x: {values: [2, 2]}
      grad: true

  - id: paddle-var-of-scalar-gradient
    title: var and std of a 0-d tensor have no gradient
    when: {op: [var, std], ndim: 0, grad: true, args.correction: 0}
    fails: {kind: unexpected-error, message: backward graph|received NoneType}
    why: The result is replaced by a constant zero, which is not connected to the input.
    case:
      op: var
      inputs:
        x: {values: 2}
      args: {correction: 0}
      grad: true

  - id: paddle-norm-of-scalar
    title: vector_norm of a 0-d tensor along an axis reduces nothing
    depends_on: what the uninitialised memory happens to hold
    when:
      - {op: vector_norm, ndim: 0, axis_form: [one, list], invalid: false}
      - {op: vector_norm, ndim: 0, axis_form: [one, list], error: axis, repeated_axis: false}
    fails:
      - {instead: returns garbage}
      - {kind: [missing-error, out-of-bounds, crash, timeout]}
    why: >-
      The kernel reads the size of an axis that is not there. The 2-norm of 3 is 0, its infinity norm is -inf,
      and the backward pass can abort or hang. An axis out of range gives stray memory, or a segmentation fault.
    case:
      op: vector_norm
      inputs:
        x: {values: 3}
      args: {axis: 0}

  - id: paddle-norm-of-nothing
    title: vector_norm of no elements is 0, also for a negative order
    when: {op: vector_norm, empty: true, error: shape}
    fails: missing-error
    why: The kernel fills its result with zeros if the input is empty. A minimum of nothing has no such value.
    category: policy
    case:
      op: vector_norm
      inputs:
        x: {shape: [2, 0], fill: 0}
      args: {axis: 1, ord: -inf}
      expect: {error: shape}

  - id: paddle-infinity-norm-drops-nan
    title: The norms of order inf and -inf drop a NaN
    when: {op: vector_norm, args.ord: [inf, -inf], holds: nan}
    fails:
      - {kind: nonfinite, output: values, instead: drops NaN}
      # In a vector register, a NaN also wipes out the elements before it.
      - {kind: nonfinite, output: values, when: {length: {min: 4}}, gives: abs(x)}
    why: The infinity norm of [1, nan, 2] is 2.
    category: policy
    case:
      op: vector_norm
      inputs:
        x: {values: [1, nan, 2]}
      args: {ord: inf}

  - id: paddle-infinity-norm-gradient-of-ties
    title: Tied elements each get the whole gradient of a norm of order inf or -inf
    when: {op: vector_norm, args.ord: [inf, -inf], grad: true, length: {min: 2}}
    fails: {output: grad, gives: grad * sign(x) * (abs(x) == y)}
    why: For [2, -2, 1] it is [1, -1, 0], which is no subgradient, as the shares of the ties must add up to 1.
    case:
      op: vector_norm
      inputs:
        x: {values: [2, -2, 1]}
      args: {ord: inf}
      grad: true

  - id: paddle-norm-gradient-epsilon
    title: The gradient of vector_norm has 1e-12 added to its divisor
    when: {op: vector_norm, grad: true, dtype: float64, args.ord: {not: [inf, -inf]}}
    fails: {output: grad, gives: grad * sign(x) * abs(x) ** (ord - 1) / (y ** (ord - 1) + float32(1e-12))}
    why: In float64 the gradient at [3, 4] is [0.59999999999988, 0.79999999999984].
    category: policy
    case:
      op: vector_norm
      inputs:
        x: {dtype: float64, values: [3, 4]}
      grad: true

  - id: paddle-norm-gradient-of-extremes
    title: The gradient of a very small norm is too small, as is that of a large one of order below 1
    when:
      - {op: vector_norm, grad: true, args.ord: {min: 1.5, max: 100}, result.smallest_magnitude: {max: 0.01}}
      - {op: vector_norm, grad: true, args.ord: {min: -100, max: 0.9}, result.magnitude: {min: 100}}
    fails: {output: grad, gives: grad * sign(x) * abs(x) ** (ord - 1) / (y ** (ord - 1) + float32(1e-12))}
    why: >-
      The divisor is norm^(ord - 1), and here the 1e-12 that is added to it outweighs it, in float32 too. At
      [3e-13, 4e-13] the gradient is a third of [0.6, 0.8].
    case:
      op: vector_norm
      inputs:
        x: {values: [3e-13, 4e-13]}
      grad: true

  - id: paddle-norm-root-in-float32
    title: A float64 norm takes its root with a float32 exponent
    when: {op: vector_norm, dtype: float64, args.ord: {not: [0, 1, 2, -1, -2, 0.5, inf, -inf]}}
    fails: {output: values, gives: sum(abs(x) ** ord) ** float32(1 / ord)}
    why: 1 / ord is rounded to float32, so the 3-norm of [3, 4, 5] is 6.0000003.
    case:
      op: vector_norm
      inputs:
        x: {dtype: float64, values: [3, 4, 5]}
      args: {ord: 3}

  - id: paddle-zero-norm-gradient
    title: Over several axes, the norm of order 0 has a gradient
    device: any
    when:
      - {op: vector_norm, grad: true, args.ord: 0, axis_count: {min: 2}, axis_form: list}
      - {op: vector_norm, grad: true, args.ord: 0, axis_form: empty}
    fails: {output: grad, gives: grad}
    why: >-
      It is a sum of casts through bool, and each cast hands the upstream on. At [[0, 2]] the gradient is [[1, 1]]
      over both axes, and [[0, 0]] over one.
    case:
      op: vector_norm
      inputs:
        x: {values: [[0, 2]]}
      args: {axis: [0, 1], ord: 0}
      grad: true

  - id: paddle-norm-gradient-at-infinity
    title: Over several axes, the gradient of vector_norm is NaN at an infinity
    when:
      - {op: vector_norm, grad: true, holds: infinite, axis_count: {min: 2}, axis_form: list}
      - {op: vector_norm, grad: true, holds: infinite, axis_form: empty}
    fails: {output: grad, gives: 'where(isinf(x), nan, exact)'}
    why: >-
      It goes through paddle.abs, whose gradient is NaN there. At [[inf, 2]] the 1-norm has the gradient [[nan, 1]]
      over both axes, and [[1, 1]] over one.
    category: policy
    case:
      op: vector_norm
      inputs:
        x: {values: [[inf, 2]]}
      args: {axis: [0, 1], ord: 1}
      grad: true

  - id: paddle-rms-norm-bias-length
    title: fused_rms_norm does not check the length of its bias
    depends_on: a CPU with AVX-512, without which the kernel cannot run
    when: {op: rms_norm, bias: true, error: shape}
    fails: missing-error
    why: It reads past the end of a bias that is too short.
    case:
      op: rms_norm
      inputs:
        x: {values: [[1, 2]]}
        weight: {values: [1, 1]}
        bias: {values: [1]}
      expect: {error: shape}

  - id: paddle-rms-norm-weight-rank
    title: fused_rms_norm checks only the first dimension of its weight
    depends_on: a CPU with AVX-512, without which the kernel cannot run
    when: {op: rms_norm, weight.ndim: {min: 2}, error: shape}
    fails: missing-error
    why: For rows of 2 it takes a weight of shape [2, 3], and ignores the rest of it.
    category: policy
    case:
      op: rms_norm
      inputs:
        x: {values: [[1, 2]]}
        weight: {shape: [2, 3], fill: 1}
      expect: {error: shape}

  - id: paddle-half-index-add
    title: index_add accumulates in float16
    when:
      - {op: index_add, dtype: halves, index.duplicates: {min: 2}}
      - {op: index_add, dtype: halves, args.alpha: {not: [1, -1]}}
    fails:
      - {instead: accumulates in half precision}
      - {output: grad.source, kind: precision, ulps: {max: 1.5}}
    why: >-
      Each product with alpha and each partial sum is rounded to float16, so 2048 + 1 + 1 is 2048. The gradient
      rounds alpha itself to float16.
    category: policy
    case:
      op: index_add
      inputs:
        x: {dtype: float16, values: [2048]}
        index: {dtype: int64, values: [0, 0]}
        source: {dtype: float16, values: [1, 1]}

  - id: paddle-index-add-source-shape
    title: index_add does not compare the lengths of its index and its source
    when: {op: index_add, error: shape}
    fails: missing-error
    why: It views the source's memory in the shape that it expects, and ignores the rest.
    case:
      op: index_add
      inputs:
        x: {values: [0, 0]}
        index: {dtype: int64, values: [0]}
        source: {values: [1, 2]}
      expect: {error: shape}

  - id: paddle-empty-index-add-unchecked
    title: index_add checks neither dtypes, axis nor indices if an operand is empty
    when:
      - {op: index_add, any.empty: true, error: [axis, dtype]}
      - {op: index_add, empty: true, switch: index_range}
    fails: missing-error
    why: >-
      With no indices it takes a source of any dtype and, in dynamic mode, axis -2 of a vector. Into an empty
      tensor it takes any index.
    category: policy
    case:
      op: index_add
      inputs:
        x: {values: [0]}
        index: {dtype: int64, shape: [0], values: []}
        source: {dtype: int8, shape: [0], values: []}
      expect: {error: dtype}

  - id: paddle-static-alpha-in-float32
    title: A static graph rounds index_add's alpha to float32
    backend: paddle-static
    when: {op: index_add, dtype: float64, args.alpha: {not: [1, -1, 2, 3, 0.5]}}
    fails: {instead: rounds its arguments to float32}
    why: Multiplying a float64 tensor by a Python float keeps 24 bits of it. Dynamic mode keeps all 53.
    case:
      op: index_add
      inputs:
        x: {dtype: float64, values: [0]}
        index: {dtype: int64, values: [0]}
        source: {dtype: float64, values: [1]}
      args: {alpha: 0.1}

  - id: paddle-sparse-without-entries
    title: A sparse tensor with no entries cannot be made
    device: any
    backend: paddle
    when: {nnz: 0}
    fails: {kind: unexpected-error, message: Cannot perform reduction along an axis}
    why: sparse_coo_tensor takes the maximum of the indices to check the shape, even if there are none.
    case:
      op: coalesce
      inputs:
        x: {layout: coo, shape: [3], indices: [[]], values: []}

  - id: paddle-coalesce-int32-overflow
    title: coalesce flattens int32 indices in int32
    backend: paddle
    when: {op: coalesce, index_dtype: int32, size: {min: 2147483648}}
    fails: {kind: [shape, value, precision, nonfinite], instead: flattens indices in int32}
    why: >-
      In shape [65537, 65536], the entries at [0, 0] and [65536, 0] are merged. From position 2^31 on, indices
      come back negative.
    against_docs: "Tensor.coalesce: the indices are then sorted and unique"
    case:
      op: coalesce
      inputs:
        x: {layout: coo, shape: [65537, 65536], index_dtype: int32, indices: [[0, 65536], [0, 0]], values: [1, 2]}

  - id: paddle-coalesce-dense-dimensions
    title: coalesce keeps only the first dense dimension of the values
    backend: paddle
    when:
      - {op: coalesce, dense_dim: {min: 2}}
      - {op: to_dense, dense_dim: {min: 2}, coalesced: true}
      - {op: is_coalesced, dense_dim: {min: 2}, coalesced: true, empty: true}
    fails:
      - {kind: shape, when: {op: coalesce}, instead: keeps one dense dimension}
      - {kind: shape, when: {op: coalesce}, instead: [keeps one dense dimension, accumulates in half precision]}
      - {when: {op: to_dense}, instead: returns garbage}
      - {kind: unexpected-error, when: {empty: true}, message: dimension is out of bound}
    why: Values of shape [1, 2, 3] come back with shape [1, 2], and those of shape [1, 1, 0] raise.
    case:
      op: coalesce
      inputs:
        x: {layout: coo, shape: [2, 2, 3], indices: [[1]], values: [[[1, 2, 3], [4, 5, 6]]]}

  - id: paddle-half-coalesce
    title: coalesce adds duplicates in float16
    backend: paddle
    when:
      - {op: coalesce, dtype: halves, duplicates: {min: 3}}
      - {op: to_dense, dtype: halves, duplicates: {min: 3}, coalesced: true}
    fails: {instead: accumulates in half precision}
    why: Each partial sum is rounded to float16, so 2048 + 1 + 1 is 2048.
    category: policy
    case:
      op: coalesce
      inputs:
        x: {dtype: float16, layout: coo, shape: [1], indices: [[0, 0, 0]], values: [2048, 1, 1]}

  - id: paddle-to-dense-drops-duplicates
    title: to_dense keeps only the last of the entries at one index
    backend: paddle
    when: {op: to_dense, duplicates: {min: 2}, coalesced: false}
    fails: {output: values, instead: keeps the last duplicate}
    why: It assigns where coalesce adds, so a tensor and its coalesced form are different dense tensors.
    case:
      op: to_dense
      inputs:
        x: {layout: coo, shape: [2], indices: [[0, 0]], values: [1, 2]}

  - id: paddle-scalar-shortcuts
    title: softmax, log_softmax, var and std of a 0-d NaN or infinity are numbers
    when:
      - {op: [softmax, log_softmax, var, std], ndim: 0, holds: nonfinite}
      - {op: [softmax, log_softmax], ndim: 0, grad.holds: nonfinite}
    fails:
      - {when: {op: softmax}, output: values, gives: 1}
      - {when: {op: [log_softmax, var, std]}, output: values, gives: 0}
      - {kind: nonfinite, output: grad, gives: 0}
    why: For a 0-d tensor they return a constant without reading it. A vector of the same one element gives NaN.
    category: policy
    case:
      op: softmax
      inputs:
        x: {values: nan}

  - id: paddle-cummax-gradient-of-scalar
    title: The gradient of cummax or cummin of a 0-d tensor raises, or crashes the process
    when: {op: [cummax, cummin], ndim: 0, grad: true, invalid: false}
    fails:
      - {kind: unexpected-error, message: of scatter cpu kernel}
      - crash
    why: The backward pass scatters along an axis that is not there. Axis 0 raises, and axis -1 is a segmentation fault.
    case:
      op: cummax
      inputs:
        x: {values: 3}
      args: {axis: 0}
      grad: true

  - id: paddle-logsumexp-gradient-of-masked
    title: A masked element gets a gradient from logsumexp
    when: {op: logsumexp, grad: true, holds: -inf}
    fails: {output: grad, gives: 'where(x == -inf, grad * between(0, 3e-39), exact)'}
    why: The vectorised exponential of -inf is 2.9e-39 in float32 and 5.6e-309 in float64, not 0.
    category: policy
    case:
      op: logsumexp
      inputs:
        x: {dtype: float64, values: [-inf, 0, 0, 0]}
      grad: true

  - id: paddle-logsumexp-large-gradient-of-masked
    title: Under a large upstream, the gradient that logsumexp gives a masked element is not small
    when:
      - {op: logsumexp, dtype: float32, holds: -inf, grad.magnitude: {min: 1e10}}
      - {op: logsumexp, dtype: float64, holds: -inf, grad.magnitude: {min: 1e280}}
    fails:
      - {when: {dtype: float32}, output: grad, gives: 'where(x == -inf, grad * between(2.9e-39, 3e-39), exact)'}
      - {when: {dtype: float64}, output: grad, gives: 'where(x == -inf, grad * between(5.5e-309, 5.6e-309), exact)'}
    why: The upstream multiplies the exponential of -inf, which is not 0. In float64, 1e308 gives 0.56.
    category: policy
    case:
      op: logsumexp
      inputs:
        x: {dtype: float64, values: [-inf, 0, 0, 0]}
      grad: {dtype: float64, values: 1e308}

  - id: paddle-to-dense-gradient-dense-dimensions
    title: The gradient of to_dense covers only the first dense dimension of the values
    backend: paddle
    depends_on: what the uninitialised memory happens to hold
    when: {op: to_dense, grad: true, dense_dim: {min: 2}}
    fails: {output: grad, instead: returns garbage}
    why: For values of shape [1, 1, 2] and an upstream of ones, the gradient is [1, 0].
    case:
      op: to_dense
      inputs:
        x: {layout: coo, shape: [1, 1, 2], indices: [[0]], values: [[[1, 2]]]}
      grad: true

  - id: paddle-to-dense-gradient-of-empty-values
    title: The gradient of to_dense crashes if a dense dimension after the first is 0
    backend: paddle
    when: {op: to_dense, grad: true, dense_dim: {min: 2}, empty: true}
    fails: crash
    why: It copies as many elements as the first dense dimension has, though the values hold none.
    case:
      op: to_dense
      inputs:
        x: {layout: coo, shape: [2, 1, 0], indices: [[0]], values: [[[]]]}
      grad: true

  - id: paddle-prod-gradient-of-subnormal
    title: The gradient of prod is infinite or NaN at a subnormal number
    when: {op: prod, grad: true, holds: subnormal}
    fails: {kind: nonfinite, output: grad, gives: grad * y * (1 / x)}
    why: It multiplies the product by each element's reciprocal, which overflows. At [1e-310] the gradient is inf, not 1.
    category: policy
    case:
      op: prod
      inputs:
        x: {dtype: float64, values: [1e-310]}
      grad: true

  - id: paddle-argmin-of-largest
    title: argmin takes an infinity for less than the largest finite value, and argmax likewise
    when: {op: [argmax, argmin], holds: infinite, magnitude: {min: 3.4e38}, length: {min: 2}}
    fails:
      - {when: {op: argmin}, gives: 'where(min(x) > 3.4e38 and isinf(first(x)), 0, exact)'}
      - {when: {op: argmax}, gives: 'where(max(x) < -3.4e38 and isinf(first(x)), 0, exact)'}
    why: >-
      The search starts from the dtype's largest finite value at index 0, and nothing beats that. argmin of [inf,
      3.4028235e38] is 0.
    case:
      op: argmin
      inputs:
        x: {values: [inf, 3.4028235e38]}
      args: {axis: 0}

  - id: paddle-index-add-promotes-source
    title: index_add with a fractional alpha takes an integer source
    device: any
    when: {op: index_add, dtype: float32, source.dtype: [ints, bool], args.alpha: {not: 1}, error: dtype}
    fails: missing-error
    why: >-
      It multiplies the source by alpha before any check, which makes it float32. With alpha=1 the call is
      refused.
    category: policy
    case:
      op: index_add
      inputs:
        x: {values: [0]}
        index: {dtype: int64, values: [0]}
        source: {dtype: int64, values: [1]}
      args: {alpha: 0.5}
      expect: {error: dtype}

  - id: paddle-matmul-in-place
    title: matmul into one of its own operands gives a wrong product, and no error
    backend: paddle
    when: {op: matmul, in_place: true}
    fails: {output: values, instead: returns garbage}
    why: >-
      The destination is not checked for overlap, and is cleared or written while it is still being read. With
      out=x, the product of [[1, 2], [3, 5]] and [[2, 1], [4, 7]] is all zeros.
    against_docs: "paddle.matmul: the result will be stored in out"
    case:
      op: matmul
      inputs:
        x: {values: [[1, 2], [3, 5]]}
        y: {values: [[2, 1], [4, 7]]}
      out: x
