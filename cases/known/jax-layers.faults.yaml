# JAX's attention, pooling, indexing and sorting. Each was reproduced with jax 0.10.2 alone, under jit on a CPU.
backend: jax
checked: "0.10.2"
faults:
  - id: jax-float16-attention-under-jit
    title: dot_product_attention in float16 does not compile for a CPU
    device: cpu
    when: {op: attention, dtype: float16}
    fails: {kind: unexpected-error, message: "'F16_F16_F32' is not supported"}
    why: >-
      It asks for that algorithm, and falls back to the default if that raises. Under jit the error comes only
      when the program is lowered, after the fallback's chance.
    case:
      op: attention
      inputs:
        q: {dtype: float16, shape: [1, 1, 2, 2], fill: 1}
        k: {dtype: float16, shape: [1, 1, 2, 2], fill: 1}
        v: {dtype: float16, shape: [1, 1, 2, 2], fill: 1}

  - id: jax-float64-attention-in-float32
    title: dot_product_attention in float64 takes its softmax in float32
    when: {op: attention, dtype: float64}
    fails: {instead: computes in float32}
    why: The scores are cast to float32 whatever their dtype, so the result has seven digits.
    case:
      op: attention
      inputs:
        q: {dtype: float64, shape: [1, 1, 1, 1], values: [1]}
        k: {dtype: float64, shape: [1, 1, 2, 1], values: [0, 1]}
        v: {dtype: float64, shape: [1, 1, 2, 1], values: [0, 1]}

  - id: jax-scaled-dot-in-bfloat16
    title: scaled_dot rounds its scales, and each scaled operand, to bfloat16
    when: {op: scaled_matmul}
    fails: {instead: scales in bfloat16}
    why: >-
      That is exact for the powers of two that float8_e8m0fnu holds, and it takes float32 scales without a word. So
      1 * 257 times 1 * 1 is 256.
    against_docs: "jax.lax.scaled_dot: computes (lhs * lhs_scale) @ (rhs * rhs_scale) in preferred_element_type precision"
    case:
      op: scaled_matmul
      inputs:
        x: {dtype: float8_e4m3fn, values: [[1, 0]]}
        y: {dtype: float8_e4m3fn, values: [[1], [0]]}
        x_scale: {values: [[257]]}
        y_scale: {values: [[1]]}

  - id: jax-half-gather-gradients
    title: scatter_add, and the gradients of gathers and of max pooling, accumulate in float16 or bfloat16
    when:
      - {op: scatter_add, dtype: halves}
      - {op: [embedding, take_along_axis, max_pool], dtype: halves, grad: true}
      - {op: interpolate, args.mode: nearest-exact, dtype: halves, grad: true}
    fails:
      - {when: {op: [scatter_add, embedding, take_along_axis]}, instead: accumulates in half precision}
      - {when: {op: [max_pool, interpolate]}, output: grad, kind: precision}
    why: Each is a scatter that adds one element at a time into the result, so bfloat16 256 + 1 + 1 stays 256.
    category: policy
    case:
      op: embedding
      inputs:
        x: {dtype: bfloat16, values: [[0]]}
        index: {dtype: int64, values: [0, 0, 0]}
      grad: {dtype: bfloat16, values: [[256], [1], [1]]}

  - id: jax-descending-sort-reverses-ties
    title: A stable descending sort reverses the order of equal elements
    when: {op: sort, args.descending: true, args.stable: true, grad: true}
    fails: {output: grad, instead: takes ties in any order}
    why: >-
      It sorts ascending and reverses the result, so equal elements exchange their gradients. argsort reverses its
      input too, and is stable.
    against_docs: "jax.numpy.sort: stable says whether a stable sort should be used"
    case:
      op: sort
      inputs:
        x: {values: [5, 5]}
      args: {descending: true}
      grad: {values: [1, 2]}

  - id: jax-bfloat16-attention-of-one-element
    title: dot_product_attention in bfloat16 does not compile where a product of matrices is a trivial one
    device: cpu
    when: {op: attention, dtype: bfloat16, sizes.queries: 1}
    fails: {kind: unexpected-error, message: not supported by the ElementalIrEmitter}
    why: >-
      With one query, and one key or a width of 1, XLA fuses the product into a loop, which lacks the algorithm
      BF16_BF16_F32 that it was asked for.
    case:
      op: attention
      inputs:
        q: {dtype: bfloat16, shape: [1, 1, 1, 2], fill: 1}
        k: {dtype: bfloat16, shape: [1, 1, 1, 2], fill: 1}
        v: {dtype: bfloat16, shape: [1, 1, 1, 2], fill: 1}

  - id: jax-resize-spreads-nan
    title: One NaN or infinity makes NaN of a whole resized image
    when:
      - {op: interpolate, args.mode: {not: nearest-exact}, holds: nonfinite}
      - {op: interpolate, args.mode: {not: nearest-exact}, grad.holds: nonfinite}
    fails: {kind: nonfinite, gives: nan}
    why: It multiplies by a dense matrix of weights for each axis, and the zeros in that meet every element.
    category: policy
    case:
      op: interpolate
      inputs:
        x: {values: [[[.nan, 1, 1, 1]]]}
      args: {size: 2, mode: linear}
