# torch.compile with Inductor. Each was reproduced with torch 2.13.0 alone, on a CPU.
backend: torch-compile
checked: "2.13.0"
faults:
  - id: torch-compile-extremes-of-bytes
    title: The extremes of 8-bit integers count zeros or ones that are not there
    device: cpu
    depends_on: a CPU that has AVX2 or AVX-512
    when:
      - {op: amin, dtype: [int8, uint8], length: {min: 8}, holds: positive}
      - {op: amax, dtype: int8, length: {min: 8}, least: {max: 0}}
      - {op: amax, dtype: uint8, length: {min: 8}, holds: zero}
    fails: {gives: [0, 1]}
    why: >-
      The vectorised loop fills only part of a register, and then reduces all of it. The least of 32 uint8 fives
      is 0 with AVX-512, and 1 with AVX2.
    against_docs: "torch.amin: the minimum value of each slice of the input tensor"
    case:
      op: amin
      inputs:
        x: {dtype: uint8, shape: [32], fill: 5}

  - id: torch-compile-positions-in-bytes
    title: argmax and argmin of 8-bit integers give an index that was never set
    device: cpu
    depends_on: a CPU that has AVX2 or AVX-512
    when:
      - {op: argmin, dtype: [int8, uint8], length: {min: 8}, holds: positive}
      - {op: argmax, dtype: int8, length: {min: 8}, holds: negative}
    fails: {instead: returns garbage}
    why: >-
      The zeros in the unfilled part of a register beat a row that lies all on one side of zero. The index is then
      often 0, and sometimes far outside the row.
    against_docs: "torch.argmax: the indices of the maximum values of a tensor across a dimension"
    case:
      op: argmax
      inputs:
        x: {dtype: int8, shape: [32], fill: -5, set: [{at: [21], value: -4}]}

  - id: torch-compile-logsumexp-empty-axis-list
    title: logsumexp over an empty list of axes keeps its dimensions
    when: {op: logsumexp, axis_form: empty, args.keepdims: false, ndim: {min: 1}}
    fails: shape
    why: It reduces every axis, as sum does, but squeezes none out of the maximum that it adds back.
    against_docs: "torch.logsumexp: unless keepdim is True, the reduced dimensions are squeezed"
    case:
      op: logsumexp
      inputs:
        x: {shape: [2, 3], fill: 1}
      args: {axis: []}

  - id: torch-compile-any-of-uint8
    title: any of uint8 gives bool
    when: {op: any, dtype: uint8, result.dtype: uint8}
    fails: {kind: dtype, message: has dtype bool}
    why: Inductor casts the input to bool, and does not cast the result back. Eager mode gives uint8, and so does all.
    against_docs: "torch.any: for uint8 the dtype of output is uint8 itself"
    case:
      op: any
      inputs:
        x: {dtype: uint8, values: [0, 3]}

  - id: torch-compile-any-empty-axis-list
    title: any and all over an empty list of axes reduce every axis
    when: {op: [any, all], axis_form: empty, ndim: {min: 1}}
    fails: {kind: shape, dialect: {any_empty_axis: all}}
    why: Inductor reads the list as it does for sum. Eager mode reduces nothing, so any([0, 3], dim=()) is [False, True].
    case:
      op: any
      inputs:
        x: {values: [0, 3]}
      args: {axis: []}

  - id: torch-compile-softmax-of-integers
    title: softmax and log_softmax take integers, and truncate the result
    when: {op: [softmax, log_softmax], dtype: ints, error: dtype}
    fails: missing-error
    why: Their decompositions check no dtype, so the softmax of int32 [1, 2] is [0, 0]. Eager mode refuses it.
    case:
      op: softmax
      inputs:
        x: {dtype: int32, values: [1, 2]}
      expect: {error: dtype}

  - id: torch-compile-negative-index
    title: index_add counts a negative index from the end
    when: {op: index_add, switch: negative_index, dtype: {not: bfloat16}}
    fails: missing-error
    why: >-
      It becomes index_put, which takes such an index. Eager mode refuses it, and so does Inductor for bfloat16,
      which it leaves to the eager kernel.
    category: policy
    case:
      op: index_add
      inputs:
        x: {values: [1, 2, 3]}
        index: {dtype: int64, values: [-1]}
        source: {values: [10]}
      expect: {error: argument}

  - id: torch-compile-matmul-mixed-dtypes
    title: A matmul with a dimension of 1 takes operands of different dtypes
    when:
      - {op: matmul, mixed_dtypes: true, error: dtype, ndim: {min: 2}, y.ndim: 1}
      - {op: matmul, mixed_dtypes: true, error: dtype, ndim: 1, y.ndim: {min: 3}}
      - {op: matmul, mixed_dtypes: true, error: dtype, ndim: {min: 2}, last_dimension: 1, y.ndim: 2}
      - {op: matmul, mixed_dtypes: true, error: dtype, shape: [1, any], y.shape: [any, 1]}
      - {op: matmul, mixed_dtypes: true, error: dtype, ndim: 1, y.shape: [any, 1]}
    fails: missing-error
    why: >-
      Such a product becomes an elementwise one, which promotes. float32 [2, 2] times float64 [2] gives float64,
      and times float64 [2, 2] it is refused. Eager mode refuses both.
    category: policy
    case:
      op: matmul
      inputs:
        x: {shape: [2, 2], fill: 1}
        y: {dtype: float64, shape: [2], fill: 1}
      expect: {error: dtype}

  - id: torch-compile-mean-casts-first
    title: mean into float16 or bfloat16 casts its input first, unless that is float32
    when: {op: mean, result.dtype: halves, casts: true, dtype: {not: [float32, bool, int8, uint8]}}
    fails: {output: values, dialect: {mean_cast: first}}
    why: >-
      That is the order that the docs of mean give, but eager mode casts only the result, and so does Inductor for
      float32. With dtype=float16 the mean of [2049, -2048] is 0 from float64, and 0.5 from float32 or eagerly.
    category: documented
    documented_in: "torch.mean: the input tensor is cast to dtype before the operation is performed"
    case:
      op: mean
      inputs:
        x: {dtype: float64, values: [2049, -2048]}
      args: {dtype: float16}

  - id: torch-compile-skips-cast-to-halves
    title: sum, nansum, nanmean and prod into float16 or bfloat16 do not round their input
    when: {op: [sum, nansum, nanmean, prod], result.dtype: halves, casts: true, dtype: {not: [bool, int8, uint8]}}
    fails: {output: values, instead: computes in float32}
    why: >-
      Inductor computes these dtypes in float32, and casts the input straight to that. With dtype=float16, 2049 and
      -2048 sum to 1, and to 0 in eager mode.
    against_docs: "torch.sum: the input tensor is casted to dtype before the operation is performed"
    case:
      op: sum
      inputs:
        x: {values: [2049, -2048]}
      args: {dtype: float16}

  - id: torch-compile-ignores-destination-dtype
    title: Sums, means and products are computed as if they had no destination, and then cast to it
    when:
      - {op: [sum, nansum, mean, nanmean, prod], out: true, args.dtype: null, casts: true, dtype: floats}
      - {op: [sum, nansum], out.dtype: floats, args.dtype: null, casts: true}
    fails: {output: values, instead: casts last}
    why: >-
      Eager mode computes in the destination's dtype. [0.75, 0.75, 1.75] sums into int32 as 3 and not 1, and a
      float64 destination gets only the precision of a float32 input.
    category: policy
    case:
      op: sum
      inputs:
        x: {values: [0.75, 0.75, 1.75]}
      args: {axis: 0}
      out: {dtype: int32}

  - id: torch-compile-nansum-of-wide-unsigned
    title: nansum of uint16, uint32 or uint64 does not compile
    when: {op: nansum, dtype: [uint16, uint32, uint64]}
    fails: {kind: unexpected-error, message: Promotion for uint16}
    why: It becomes a choice between 0 and the input, for which Inductor promotes bool with that dtype. Eager mode works.
    case:
      op: nansum
      inputs:
        x: {dtype: uint32, values: [1, 2]}

  - id: torch-compile-variance-of-integers
    title: var and std take integers, and give integers or do not compile
    when: {op: [var, std], dtype: [ints, bool], error: dtype}
    fails: [missing-error, {kind: unexpected-error, message: CppCompileError}]
    why: Nothing checks the dtype. For one row, or for bool, the generated C++ is invalid. Eager mode refuses them.
    case:
      op: var
      inputs:
        x: {dtype: int32, values: [[1, 2], [3, 8]]}
      args: {axis: 1}
      expect: {error: dtype}

  - id: torch-compile-norm-of-no-rows
    title: A vector_norm of infinite or negative order refuses a tensor without rows if the axis is negative
    when:
      - {op: vector_norm, empty: true, args.axis: {max: -1}, args.ord: inf}
      - {op: vector_norm, empty: true, args.axis: {max: -1}, args.ord: {not: {min: 0}}}
    fails: {kind: unexpected-error, message: because this dimension is empty}
    why: The check for an empty axis takes every negative one to be empty. A [0, 16] tensor works with dim=1, and not with -1.
    case:
      op: vector_norm
      inputs:
        x: {shape: [0, 16], fill: 0}
      args: {axis: -1, ord: inf}

  - id: torch-compile-all-of-float8
    title: all of float8 does not compile
    device: cpu
    depends_on: a CPU that has AVX-512
    when: {op: all, dtype: [float8_e4m3fn, float8_e5m2]}
    fails: {kind: unexpected-error, message: CppCompileError}
    why: The generated C++ casts a vector to one element. Eager mode works.
    case:
      op: all
      inputs:
        x: {dtype: float8_e5m2, values: [1, 2, 3]}

  - id: torch-compile-logcumsumexp-of-an-integer
    title: logcumsumexp takes a 0-d integer
    when: {op: logcumsumexp, ndim: 0, error: dtype}
    fails: missing-error
    why: It returns a copy before any check. Eager mode refuses it.
    category: policy
    case:
      op: logcumsumexp
      inputs:
        x: {dtype: int32, values: 1}
      args: {axis: 0}
      expect: {error: dtype}
