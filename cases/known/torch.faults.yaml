# PyTorch in eager mode, and the kernels that torch.compile shares with it.
# Each was reproduced with torch 2.13.0 alone, on a CPU.
backend: torch
checked: "2.13.0"
faults:
  - id: torch-median-of-expanded
    title: median along an expanded axis reads memory outside the tensor
    backend: [torch, torch-compile]
    device: cpu
    when: {op: [median, nanmedian], layout: broadcast, axis_form: one, axes: 0, length: {min: 2}}
    fails: {instead: returns garbage}
    why: >-
      The kernel takes a stride of 0 for a stride of 1, and so reads whatever follows the one stored element.
      tensor([5., 9, 9, 9])[:1].expand(3) holds three fives, and its median along dim 0 is 9.
    against_docs: "torch.median: values contains the median of each row of input"
    case:
      op: median
      inputs:
        x: {shape: [3], fill: 5, layout: broadcast}
      args: {axis: 0}

  - id: torch-median-of-no-integers
    title: The median of an empty integer tensor is a number
    backend: [torch, torch-compile]
    when: {op: [median, nanmedian], dtype: ints, empty: true, axis_form: all}
    fails: missing-error
    why: It casts NaN to the integer dtype, which gives -2147483648 for int32.
    category: policy
    case:
      op: median
      inputs:
        x: {dtype: int32, shape: [0], values: []}
      expect: {error: shape}

  - id: torch-all-into-uint8
    title: any and all into a uint8 destination cast the input to uint8 first
    when:
      - {op: [any, all], out.dtype: uint8, holds: fraction}
      - {op: [any, all], out.dtype: uint8, magnitude: {min: 256}}
      - {op: [any, all], out.dtype: uint8, holds: nonfinite}
    fails:
      - {when: {op: all}, gives: all(uint8(x))}
      - {when: {op: any}, gives: any(uint8(x))}
    why: 0.5 and 256 both become 0, so all of [0.5, 0.25] is 0, and so is any of [256, 512].
    against_docs: "torch.all: tests if all elements in input evaluate to True"
    case:
      op: all
      inputs:
        x: {values: [0.5, 0.25]}
      args: {axis: 0}
      out: {dtype: uint8}

  - id: torch-logsumexp-empty-axis-list
    title: logsumexp over an empty list of axes fails unless keepdim is set
    when: {op: logsumexp, axis_form: empty, args.keepdims: false, ndim: {min: 1}}
    fails: {kind: unexpected-error, message: doesn't match the broadcast shape}
    why: >-
      It reduces every axis, as sum does, but then squeezes none out of the maximum that it adds back.
      With keepdim=True the same call works.
    case:
      op: logsumexp
      inputs:
        x: {shape: [2, 3], fill: 1}
      args: {axis: []}

  - id: torch-nansum-of-opposite-infinities
    title: A long nansum skips the NaN that its own infinities make
    device: cpu
    depends_on: two threads or more
    when: {op: [nansum, nanmean], holds: {all: [inf, -inf]}, length: {min: 32768}}
    fails:
      - kind: nonfinite
        output: values
        gives: >-
          finite = where(isinf(x) or isnan(x), 0, x);
          between(sum(minimum(finite, 0)), sum(maximum(finite, 0)))
      - {kind: nonfinite, output: values, got: -?inf}
    why: >-
      The totals of the threads are themselves added by nansum. 32,768 elements that start with inf and -inf give
      0, and fewer give NaN.
    against_docs: "torch.nansum: the sum of all elements, treating NaNs as zero"
    case:
      op: nansum
      inputs:
        x: {shape: [32769], fill: 0, set: [{at: [0], value: inf}, {at: [1], value: -inf}]}

  - id: torch-variance-gradient-empty-axis-list
    title: The gradient of var and std over an empty list of axes takes the count to be 1
    backend: [torch, torch-compile]
    when: {op: [var, std], axis_form: empty, grad: true, size: {min: 2}}
    fails:
      - {when: {op: var}, output: grad, gives: &var 2 / (1 - correction) * grad * (x - mean(x))}
      - {when: {op: std}, output: grad, gives: &std grad / (2 * y) / (1 - correction) * (2 * (x - mean(x)))}
      - {when: {op: var, dtype: halves}, output: grad, instead: rounds every step, gives: *var}
      - {when: {op: std, dtype: halves}, output: grad, instead: rounds every step, gives: *std}
    why: >-
      The forward pass reduces every axis, but the backward pass counts the elements of none. The gradient of
      var([0, 1, 5], dim=()) is [-inf, -inf, inf] and not [-2, -1, 3].
    against_docs: "torch.var: the divisor is N - correction, where N is the number of samples"
    case:
      op: var
      inputs:
        x: {values: [0, 1, 5]}
      args: {axis: [], correction: 1}
      grad: true

  - id: torch-matmul-transposed-destination
    title: matmul of a batch with a matrix or vector fails on a destination whose batch axes do not merge
    when: {op: matmul, ndim: {min: 3}, y.ndim: {max: 2}, out.layout: [transposed, nhwc]}
    fails: {kind: unexpected-error, message: must match the size of tensor b}
    why: >-
      It folds the batch into one matrix, and copies the product back without unfolding it. Two batches work with
      the same destination.
    case:
      op: matmul
      inputs:
        x: {shape: [2, 2, 3], fill: 1}
        y: {shape: [3, 4], fill: 1}
      out: {layout: transposed}

  - id: torch-empty-running-extreme-axis
    title: cummax and cummin of an empty tensor take any axis
    when: {op: [cummax, cummin], empty: true, error: axis}
    fails: missing-error
    why: They return before they look at the axis. cumsum refuses the same call.
    category: policy
    case:
      op: cummax
      inputs:
        x: {shape: [0], values: []}
      args: {axis: 3}
      expect: {error: axis}

  - id: torch-empty-skips-dtype-check
    title: softmax, log_softmax and a batched matmul check no dtype if an input is empty
    when: {op: [softmax, log_softmax, matmul], any.empty: true, error: dtype}
    fails: missing-error
    why: They return early, so the softmax of an empty int32 tensor is one too. With an element it is refused.
    category: policy
    case:
      op: softmax
      inputs:
        x: {dtype: int32, shape: [0], values: []}
      expect: {error: dtype}

  - id: torch-half-coalesce
    title: coalesce adds duplicates in float16 or bfloat16
    device: cpu
    when:
      - {op: coalesce, dtype: halves, duplicates: {min: 3}}
      - {op: to_dense, dtype: halves, duplicates: {min: 3}, coalesced: true}
    fails:
      - {instead: accumulates in half precision}
      - {instead: accumulates in half precision in any order}
    why: Each partial sum is rounded to the dtype, so 600 bfloat16 ones at one index give 256.
    category: policy
    case:
      op: coalesce
      inputs:
        x: {dtype: bfloat16, layout: coo, shape: [1], indices: [[0, 0, 0]], values: [256, 1, 1]}

  - id: torch-half-to-dense
    title: to_dense adds duplicates in float16 or bfloat16
    when: {op: to_dense, dtype: halves, duplicates: {min: 3}, coalesced: false}
    fails: {instead: accumulates in half precision}
    why: It adds each entry straight into the dense result, so 600 bfloat16 ones at one index give 256.
    category: policy
    case:
      op: to_dense
      inputs:
        x: {dtype: bfloat16, layout: coo, shape: [1], indices: [[0, 0, 0]], values: [256, 1, 1]}

  - id: torch-half-index-add
    title: index_add accumulates in float16 or bfloat16
    backend: [torch, torch-compile]
    when:
      - {op: index_add, dtype: halves, index.duplicates: {min: 2}}
      - {op: index_add, dtype: halves, args.alpha: {not: [1, -1]}}
    fails: {instead: accumulates in half precision}
    why: >-
      Except on one fast path, it rounds alpha, each product and each partial sum to the dtype. Adding 600
      bfloat16 ones to one element of a vector gives 256; adding them to one row of a matrix gives 600.
    category: documented
    documented_in: "torch.Tensor.index_add_: it is self[index[i]] += alpha * src[i], in the order of the indices"
    case:
      op: index_add
      inputs:
        x: {dtype: bfloat16, values: [256]}
        index: {dtype: int64, values: [0, 0]}
        source: {dtype: bfloat16, values: [1, 1]}

  - id: torch-half-sum-across-threads
    title: A long sum of float16 or bfloat16 rounds each thread's share to that dtype
    device: cpu
    depends_on: two threads or more
    when: {op: [sum, nansum, nanmean, logsumexp], result.dtype: halves, result.size: 1, length: {min: 32769}}
    fails: {output: values, instead: accumulates in half precision}
    why: >-
      Past 32,768 elements a full reduction is split between threads, whose totals are stored in the result's
      dtype. bfloat16 [256, 1, 0, ..., 0, -256] then sums to 0, and to 1 with one thread or one zero fewer.
    category: policy
    case:
      op: sum
      inputs:
        x:
          dtype: bfloat16
          shape: [32769]
          fill: 0
          set: [{at: [0], value: 256}, {at: [1], value: 1}, {at: [32768], value: -256}]

  - id: torch-half-nansum-over-several-axes
    title: nansum over axes that do not merge into one accumulates in float16 or bfloat16
    device: cpu
    when: {op: [nansum, nanmean], result.dtype: halves, axis_count: {min: 2}}
    fails: {instead: accumulates in half precision}
    why: >-
      Only the innermost loop is wide, and nansum lacks the float32 buffer that sum has for the outer ones.
      Over axes 0 and 2 of bfloat16 halves of shape [600, 2, 2], sum gives 600 and nansum 256.
    category: policy
    case:
      op: nansum
      inputs:
        x: {dtype: bfloat16, shape: [600, 2, 2], fill: 0.5}
      args: {axis: [0, 2]}

  - id: torch-sum-casts-last
    title: sum into float16 or bfloat16 over axes that do not merge into one casts the total, not the input
    device: cpu
    when: {op: sum, result.dtype: halves, casts: true, axis_count: {min: 2}, size: {min: 4}}
    fails: {output: values, instead: computes in float32}
    why: >-
      This path adds in a float32 buffer, straight from the input. With dtype=float16, 4097 and -4096 sum to 0 in
      a vector, and to 1 over axes 0 and 2.
    against_docs: "torch.sum: the input tensor is casted to dtype before the operation is performed"
    case:
      op: sum
      inputs:
        x: {values: [[[4097, -4096], [0, 0]], [[0, 0], [0, 0]]]}
      args: {axis: [0, 2], dtype: float16}

  - id: torch-half-nanmean-count
    title: nanmean along an axis rounds its count to float16 or bfloat16
    when:
      - {op: nanmean, result.dtype: float16, length: {min: 2049}, result.ndim: {min: 1}}
      - {op: nanmean, result.dtype: bfloat16, length: {min: 257}, result.ndim: {min: 1}}
    fails: {instead: rounds every step}
    why: >-
      The division promotes the int64 count to the input's dtype. From 65,520 elements on a float16 count is
      inf, so the mean and its gradient are 0.
    against_docs: "torch.nanmean: identical to torch.mean when there are no NaN values"
    case:
      op: nanmean
      inputs:
        x: {dtype: float16, shape: [2, 65536], fill: 0.5}
      args: {axis: 1}

  - id: torch-half-nanmean-total
    title: nanmean rounds its total to float16 or bfloat16 before it divides
    backend: [torch, torch-compile]
    when: {op: nanmean, result.dtype: halves}
    fails: {output: values, instead: rounds every step}
    why: It is nansum and then a division, so the nanmean of float16 [40000, 40000] is inf.
    against_docs: "torch.nanmean: identical to torch.mean when there are no NaN values"
    case:
      op: nanmean
      inputs:
        x: {dtype: float16, values: [40000, 40000]}

  - id: torch-half-tie-count
    title: The gradient of amax and amin rounds the number of ties to float16 or bfloat16
    when:
      - {op: [amax, amin], dtype: float16, grad: true, duplicates: {min: 2049}}
      - {op: [amax, amin], dtype: bfloat16, grad: true, duplicates: {min: 257}}
    fails:
      - {when: {op: amax}, output: grad, gives: grad / stored(count(x == max(x))) * (x == max(x))}
      - {when: {op: amin}, output: grad, gives: grad / stored(count(x == min(x))) * (x == min(x))}
    why: >-
      The upstream is divided by the count in the input's dtype. Among 65,536 equal float16 values in a row the
      count is inf, and the gradient vanishes.
    against_docs: "torch.amax: evenly distributes gradient between equal values"
    case:
      op: amax
      inputs:
        x: {dtype: float16, shape: [2, 65536], fill: 0.5}
      args: {axis: 1}
      grad: true

  - id: torch-half-prod
    title: prod multiplies in float16 or bfloat16
    device: cpu
    when: {op: prod, result.dtype: halves, length: {min: 3}}
    fails: {instead: accumulates in half precision}
    why: Each partial product is rounded to the dtype, so the product of float16 [256, 256, 1/256] is inf.
    category: policy
    case:
      op: prod
      inputs:
        x: {dtype: float16, values: [256, 256, 0.00390625]}

  - id: torch-half-logsumexp
    title: logsumexp rounds every step to float16 or bfloat16
    when: {op: logsumexp, dtype: halves}
    fails:
      - output: values
        gives: >-
          shift = where(isinf(max(x)), 0, max(x));
          stored(log(stored(sum(stored(exp(stored(x - shift))))))) + shift
      - {output: grad, instead: rounds every step}
    why: >-
      It is a chain of amax, sub, exp, sum, log and add in the input's dtype. The last step can cancel all that
      is left: two bfloat16 values of -0.69140625 give 0 and not 0.0017.
    category: policy
    case:
      op: logsumexp
      inputs:
        x: {dtype: bfloat16, values: [-0.69140625, -0.69140625]}

  - id: torch-float16-logsumexp-overflow
    title: logsumexp of a long float16 row is infinite
    when: {op: logsumexp, dtype: float16, length: {min: 65520}}
    fails: {instead: rounds every step, got: 'inf|-?0\.0'}
    why: The sum of the shifted exponentials is stored in float16, so 65,536 zeros give inf and not 11.09.
    category: policy
    case:
      op: logsumexp
      inputs:
        x: {dtype: float16, shape: [65536], fill: 0}

  - id: torch-half-log-softmax
    title: log_softmax along the last axis rounds its sum to float16 or bfloat16
    device: cpu
    when: {op: log_softmax, dtype: halves, along_last: true}
    fails: {instead: rounds every step}
    why: >-
      The log-probability of a likely class loses every digit: bfloat16 [0, -6] gives 0 and not -0.00247, which
      the same values give along axis 0 of a matrix. 65,536 float16 zeros give -inf.
    category: policy
    case:
      op: log_softmax
      inputs:
        x: {dtype: bfloat16, values: [0, -6]}

  - id: torch-half-softmax-rounds-twice
    title: softmax along an inner axis rounds its exponentials to float16 or bfloat16
    device: cpu
    when: {op: softmax, dtype: halves, along_last: false}
    fails:
      - {output: values, gives: stored(exp(x - max(x))) / sum(exp(x - max(x)))}
      - {output: grad, instead: rounds every step}
    why: >-
      Outside its vectorised loop it keeps the exponentials in the output until it divides them. bfloat16 [0, -1]
      gives 0.2676 down a column, and the nearest value, 0.2695, along a row.
    category: policy
    case:
      op: softmax
      inputs:
        x: {dtype: bfloat16, values: [[0, 0], [-1, -1]]}
      args: {axis: 0}

  - id: torch-half-layer-norm-parameter-gradients
    title: The gradients of layer_norm's weight and bias accumulate in float16 or bfloat16
    device: cpu
    when: {op: layer_norm, dtype: halves, grad: true, ndim: {min: 2}}
    fails:
      - {output: [grad.weight, grad.bias], instead: accumulates in half precision}
      - output: grad.weight
        instead: accumulates in half precision
        gives: >-
          m = stored(wide(mean(x)));
          s = stored(wide(between(0.9999, 1.0001) / sqrt(mean((x - mean(x)) ** 2) + eps)));
          sum_of_rows(grad * wide((x - m) * s))
    why: Each thread adds its rows up in the dtype, so with ones upstream its bfloat16 total stops at 256.
    category: policy
    case:
      op: layer_norm
      inputs:
        x: {dtype: bfloat16, shape: [32768, 2], fill: normal}
        weight: {dtype: bfloat16, values: [1, 1]}
        bias: {dtype: bfloat16, values: [0, 0]}
      grad: true

  - id: torch-bfloat16-matmul-flushes
    title: A larger bfloat16 matmul flushes subnormals to zero
    backend: [torch, torch-compile]
    device: cpu
    depends_on: a CPU that has bfloat16 dot-product instructions
    when:
      - {op: matmul, dtype: bfloat16, any.holds: subnormal}
      - {op: matmul, dtype: bfloat16, result.smallest_magnitude: {max: 1e-33}}
    fails: {dialect: {flush_subnormals: not_float16}}
    why: >-
      All but small products go to the CPU's bfloat16 instructions, which flush subnormal inputs and sums.
      [16, 32] of 1e-39 times [32, 16] of 1e30 gives 0; [2, 32] times [32, 2] gives 3.2e-8.
    category: policy
    case:
      op: matmul
      inputs:
        x: {dtype: bfloat16, shape: [16, 32], fill: 1e-39}
        y: {dtype: bfloat16, shape: [32, 16], fill: 1e30}

  - id: torch-half-layer-norm-statistics
    title: layer_norm saves its mean and scale in float16 or bfloat16 for the backward pass
    backend: [torch, torch-compile]
    device: cpu
    when: {op: layer_norm, dtype: halves, grad: true, weight.dtype: {not: float32}}
    fails:
      - output: grad.x
        gives: >-
          m = stored(wide(mean(x)));
          s = stored(wide(between(0.9999, 1.0001) / sqrt(mean((x - mean(x)) ** 2) + eps)));
          h = grad * weight; slope = mean(h * x) * between(0.9999997, 1.0000003) - mean(h) * m;
          s * (h - mean(h) - (x * between(0.9999997, 1.0000003) - m) * s * s * slope)
      - output: grad.weight
        gives: >-
          m = stored(wide(mean(x)));
          s = stored(wide(between(0.9999, 1.0001) / sqrt(mean((x - mean(x)) ** 2) + eps)));
          sum_of_rows(grad * (x - m) * s)
    why: >-
      The mean of float16 [2048, 2050] is kept as 2048, so under an upstream of ones the weight's gradient is [0,
      2] and not [-1, 1]. Beside a float32 weight they are kept in float32. Inductor gets the shortest rows right.
    category: policy
    case:
      op: layer_norm
      inputs:
        x: {dtype: float16, shape: [1, 16], fill: 2048, set: [{at: [0, 0], value: 2050}]}
        weight: {dtype: float16, shape: [16], fill: 1}
      grad: true

  - id: torch-half-variance-gradient
    title: The gradients of var and std subtract a mean that is rounded to float16 or bfloat16
    when: {op: [var, std], dtype: halves, grad: true}
    fails:
      - when: {op: var}
        output: grad
        instead: rounds every step
        gives: >-
          2 / (n - correction) * grad * (x - stored(wide(mean(x))))
      - when: {op: std}
        output: grad
        instead: rounds every step
        gives: >-
          grad / (2 * y) / (n - correction) * (2 * (x - stored(wide(mean(x)))))
    why: >-
      The backward pass is a chain of tensor operations. At float16 [2048, 2050] the gradient of var is [0, 2] and
      not [-1, 1].
    category: policy
    case:
      op: var
      inputs:
        x: {dtype: float16, values: [2048, 2050]}
      grad: true

  - id: torch-matmul-in-place
    title: matmul into one of its own operands gives a wrong product, and no error
    device: cpu
    when: {op: matmul, in_place: true}
    fails: {output: values, instead: returns garbage}
    why: >-
      The destination is not checked for overlap, and is cleared or written while it is still being read. With
      out=x, the product of [[1, 2], [3, 5]] and [[2, 1], [4, 7]] is all zeros. NumPy makes a copy first.
    against_docs: "torch.matmul: the matrix product of two tensors, with no condition on out"
    case:
      op: matmul
      inputs:
        x: {values: [[1, 2], [3, 5]]}
        y: {values: [[2, 1], [4, 7]]}
      out: x

  - id: torch-empty-index-add-unchecked
    title: index_add into an empty matrix takes any index
    device: cpu
    when: {op: index_add, empty: true, ndim: {min: 2}, switch: index_range}
    fails: missing-error
    why: It returns before it looks at the indices, and so drops the source. Into an empty vector the same call is refused.
    category: policy
    case:
      op: index_add
      inputs:
        x: {shape: [0, 2], values: []}
        index: {dtype: int64, values: [0]}
        source: {values: [[1, 2]]}
      expect: {error: argument}

  - id: torch-layer-norm-float32-bias-alone
    title: The gradient of a half-precision layer_norm fails with a float32 bias and no weight
    device: cpu
    when: {op: layer_norm, dtype: halves, weight: false, bias.dtype: float32, grad: true}
    fails: {kind: unexpected-error, message: but found Float}
    why: The forward pass takes the call, and so does the backward pass once there is a float32 weight too.
    case:
      op: layer_norm
      inputs:
        x: {dtype: float16, values: [1, 3]}
        bias: {values: [0, 0]}
      grad: true
