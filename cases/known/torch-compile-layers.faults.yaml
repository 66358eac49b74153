# Inductor's own code for the layers of a model. Each was reproduced with torch 2.13.0 alone, on a CPU.
backend: torch-compile
checked: "2.13.0"
device: cpu
faults:
  - id: torch-compile-avg-pool-gradient-of-overhang
    title: The gradient of avg_pool divides a window that hangs over the edge by its whole size
    when: {op: avg_pool, grad: true, args: {ceil_mode: true, count_include_pad: true, divisor_override: null}}
    fails: {output: grad.x, instead: divides by the whole window}
    why: >-
      The forward pass counts only what lies within the padding. With a kernel of 2, the last of 3 elements
      gets the gradient 0.5, and 1 in eager mode.
    case:
      op: avg_pool
      inputs:
        x: {values: [[[1, 2, 3]]]}
      args: {kernel: 2, ceil_mode: true}
      grad: true

  - id: torch-compile-avg-pool-gradient-of-tail
    title: The gradient of avg_pool with one long window is never written beyond that window
    depends_on: what the memory held before
    when: {op: avg_pool, grad: true, result.last_dimension: 1, last_dimension: {min: 17}}
    fails: {output: grad.x, at: exact == 0, instead: returns garbage}
    why: The generated loop ends with the window. With a kernel of 300, the last of 301 elements keeps what was in memory.
    case:
      op: avg_pool
      inputs:
        x: {shape: [1, 1, 301], fill: 1}
      args: {kernel: 300}
      grad: true

  - id: torch-compile-scatter-to-one-place
    title: Adding many elements into one place does not compile
    when:
      - {op: embedding, grad: true, shape: [1, 1]}
      - {op: index_add, size: 1}
      - {op: index_add, ndim: 1, index.layout: broadcast}
    fails: {kind: unexpected-error, message: 'InductorError: AssertionError'}
    why: Its vectorised store asserts that the index is a vector, and here it is a constant. Eager mode works.
    case:
      op: embedding
      inputs:
        x: {values: [[1]]}
        index: {dtype: int64, shape: [4], fill: 0}
      grad: true

  - id: torch-compile-half-index-add
    title: index_add accumulates in float16, in an order that changes from call to call
    when: {op: index_add, dtype: float16, index.duplicates: {min: 2}}
    fails:
      - {instead: accumulates in half precision in any order}
      - when: {source.magnitude: {min: 2048}, index.duplicates: {min: 32}}
        output: values
        at: exact != x
        kind: [precision, nonfinite]
        got: '-?inf'
    why: >-
      Its threads add each term straight into the result, so 2048 + 1 + 1 stays 2048, and a partial sum can
      overflow. Eager mode gives 2050 in a matrix.
    category: policy
    case:
      op: index_add
      inputs:
        x: {dtype: float16, values: [[2048, 0], [0, 0]]}
        index: {dtype: int64, values: [0, 0]}
        source: {dtype: float16, values: [[1, 0], [1, 0]]}

  - id: torch-compile-scaled-matmul-of-rows
    title: scaled_matmul does not compile unless its first operand is row-major and its second column-major
    when:
      - {op: scaled_matmul, y.layout: {not: transposed}}
      - {op: scaled_matmul, layout: {not: [contiguous, offset]}}
    fails: {kind: unexpected-error, message: 'mat_[ab] must be (row|col)_major'}
    why: That is a limit of cuBLAS, which Inductor checks on a CPU too. Eager mode there takes any layout.
    case:
      op: scaled_matmul
      inputs:
        x: {dtype: float8_e4m3fn, shape: [16, 16], fill: 1}
        y: {dtype: float8_e4m3fn, shape: [16, 16], fill: 1}
        x_scale: {values: [[1]]}
        y_scale: {values: [[1]]}

  - id: torch-compile-gradient-of-empty-batch
    title: The gradient of a convolution raises on an empty batch
    when: {op: [conv, conv_transpose], grad: true, first_dimension: 0}
    fails: {kind: unexpected-error, message: 'AssertionError: expected size'}
    why: The weight's gradient comes with other strides than Inductor expects, and it checks them. Eager mode works.
    case:
      op: conv
      inputs:
        x: {shape: [0, 3, 6, 9], fill: 1}
        weight: {shape: [2, 3, 3, 3], fill: 1}
      grad: true

  - id: torch-compile-group-norm-of-empty-groups
    title: The gradient of group_norm does not compile for empty groups
    when: {op: group_norm, empty: true, grad: true}
    fails: {kind: unexpected-error, message: ZeroDivisionError}
    why: Its decomposition takes 1 over the size of a group. Eager mode works.
    case:
      op: group_norm
      inputs:
        x: {shape: [2, 2, 0], values: []}
      args: {num_groups: 1}
      grad: true

  - id: torch-compile-half-channel-norm-gradient
    title: The gradients of group_norm and batch_norm use a mean and a scale that were kept in float16 or bfloat16
    when:
      - {op: group_norm, dtype: halves, grad: true, any.dtype: {not: float32}}
      - {op: batch_norm, dtype: halves, grad: true, args.training: true, any.dtype: {not: float32}}
    fails: {output: grad, instead: rounds its statistics}
    why: >-
      Under an upstream of ones, a bfloat16 102 among 31 values of 100 gets a gradient far from 0. With a few
      elements, Inductor computes the statistics again, and is right.
    category: policy
    case:
      op: batch_norm
      inputs:
        x: {dtype: bfloat16, shape: [2, 1, 4, 4], fill: 100, set: [{at: [0, 0, 0, 0], value: 102}]}
      args: {training: true}
      grad: true

  - id: torch-compile-batch-norm-of-integers
    title: batch_norm takes integers, and truncates the result
    when: {op: batch_norm, dtype: ints, error: dtype}
    fails: missing-error
    why: Its decomposition checks no dtype, so uint8 [1, 2] with a variance of 1 gives [0, 1]. Eager mode refuses it.
    case:
      op: batch_norm
      inputs:
        x: {dtype: uint8, values: [[1], [2]]}
        running_mean: {values: [0]}
        running_var: {values: [1]}
      expect: {error: dtype}

  - id: torch-compile-half-pool-gradient
    title: The gradient of a pool in half precision adds overlapping windows up in that dtype
    when:
      - {op: [max_pool, avg_pool], dtype: halves, ndim: 5}
      - {op: [max_pool, avg_pool], dtype: halves, args.kernel: {min: 6}}
      - {op: adaptive_avg_pool, dtype: halves}
      - {op: interpolate, args.mode: area, dtype: halves}
    fails: {output: grad.x, kind: precision}
    why: >-
      Inductor leaves large windows and three dimensions to the eager kernel. In bfloat16, an element that
      gets 256, 1 and 1 from three windows is left with 256.
    case:
      op: max_pool
      inputs:
        x: {dtype: bfloat16, values: [[[[[0, 1, 0]]]]]}
      args: {kernel: [1, 1, 3], stride: 1, padding: [0, 0, 1]}
      grad: {values: [[[[[256, 1, 1]]]]]}
