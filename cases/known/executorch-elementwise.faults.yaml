# ExecuTorch's elementwise kernels, its casts and its quantizing kernels.
# Each was reproduced with executorch 1.4.1 alone.
backend: executorch
checked: "1.4.1"
faults:
  - id: executorch-abs-of-negative-zero
    title: abs keeps the sign of -0
    when: {op: abs, dtype: floats, holds: negative_zero}
    fails: {at: x == 0, kind: value, got: '-0\.0'}
    why: It negates only what is below zero, so 1 / abs(-0.0) is -inf.
    case:
      op: abs
      inputs:
        x: {values: [-0.0]}

  - id: executorch-complex-abs
    title: abs of a complex number squares its parts, which overflow and underflow
    when: {op: abs, dtype: [complex64, complex128]}
    fails: {gives: sqrt(x.real * x.real + x.imag * x.imag)}
    why: In complex64, abs(3e20 + 4e20j) is inf and abs(3e-27j) is 0. With a NaN beside it, an infinite part gives NaN.
    case:
      op: abs
      inputs:
        x: {dtype: complex64, values: [3e20+4e20j]}

  - id: executorch-complex-add
    title: add of complex numbers multiplies the second by 1 + 0j
    when: {op: add, dtype: [complex64, complex128]}
    fails:
      - {at: (x.real == 0 and y.real == 0) or (x.imag == 0 and y.imag == 0), gives: x + y}
      - {at: not isfinite(y.real) or not isfinite(y.imag), gives: nan}
    why: That is alpha. An infinity in one part makes the other NaN, so 1 + (inf + 0j) is inf + nanj. A zero may lose its sign.
    case:
      op: add
      inputs:
        x: {dtype: complex64, values: [1]}
        y: {dtype: complex64, values: [inf]}

  - id: executorch-add-of-a-fraction
    title: add refuses an integer tensor and a float
    when: {op: add, dtype: [ints, bool], y.layout: scalar}
    fails: {kind: unexpected-error, message: common_type == a_type}
    why: add.Scalar_out demands that the number does not promote the tensor. The kernels of sub and mul promote.
    against_docs: "torch.add: supports type promotion, and integer, float, and complex inputs"
    case:
      op: add
      inputs:
        x: {dtype: int32, values: [1]}
        y: {scalar: 2.5}

  - id: executorch-where-promotes-a-scalar
    title: where refuses a 0-d operand of a wider dtype
    when: {op: where, any.ndim: 0, mixed_dtypes: true}
    fails: {kind: unexpected-error, message: common_type == out.scalar_type}
    why: It promotes by dtypes alone. In ATen a 0-d tensor does not widen one of its kind, so the result's dtype differs.
    against_docs: "Tensor attributes: a zero-dimension operand promotes only if it is of a higher category"
    case:
      op: where
      inputs:
        x: {values: [1, 2]}
        y: {dtype: float64, values: 0}
        condition: {dtype: bool, values: [1, 0]}

  - id: executorch-divide-by-reciprocal
    title: divide by a tensor of one element multiplies by its reciprocal
    when: {op: divide, dtype: [float32, float64], y.size: 1}
    fails: {gives: x * (1 / y)}
    why: The optimized kernel rounds twice, so 41 / [41] is 0.99999994.
    category: policy
    case:
      op: divide
      inputs:
        x: {values: [41, 41]}
        y: {values: [41]}

  - id: executorch-comparisons-in-float32
    title: A comparison of float64 with another dtype is made in float32
    when: {op: [equal, not_equal, less, less_equal, greater, greater_equal], any.dtype: float64, mixed_dtypes: true}
    fails: {instead: computes in float32}
    why: The float64 0.1 then equals the float32 0.1, and 1e300 equals infinity.
    case:
      op: equal
      inputs:
        x: {dtype: float64, values: [0.1]}
        y: {values: [0.1]}

  - id: executorch-rounding-of-integers
    title: floor, ceil and trunc take integers through float32
    when: {op: [floor, ceil, trunc], dtype: [int32, int64], magnitude: {min: 16777217}}
    fails: {gives: stored(float32(x))}
    why: floor(16777217) is 16777216, and floor(2147483647) is -2147483648 in int32.
    against_docs: "torch.floor: for integer inputs, returns a copy of the input tensor"
    case:
      op: floor
      inputs:
        x: {dtype: int32, values: [16777217]}

  - id: executorch-integer-remainder
    title: remainder of integers has the sign of the dividend
    when: {op: remainder, result.dtype: signed}
    fails: {at: (x < 0) != (y < 0), gives: 'fmod(x, y)'}
    why: It is C's %, so remainder(-1, 3) is -1 and not 2. Floats get the correction.
    against_docs: "torch.remainder: the result has the same sign as the divisor"
    case:
      op: remainder
      inputs:
        x: {dtype: int64, values: [-1]}
        y: {dtype: int64, values: [3]}

  - id: executorch-remainder-in-float32
    title: remainder of float64 is rounded to float32
    when: {op: remainder, result.dtype: float64}
    fails: {gives: 'r = float32(fmod(x, y)); where((x < 0) != (y < 0) and r != 0, float32(r + y), r)'}
    why: The kernel holds it in a variable of type float, so remainder(0.1, 1) is 0.10000000149.
    case:
      op: remainder
      inputs:
        x: {dtype: float64, values: [0.1]}
        y: {dtype: float64, values: [1]}

  - id: executorch-remainder-sign-of-zero
    title: A remainder of zero has the sign of the dividend
    when: {op: remainder, result.dtype: floats}
    fails: {at: "fmod(x, y) == 0 and signbit(x) != signbit(y)", gives: 0}
    why: remainder(-4, 2) is -0, as in ATen. Python, NumPy and the array API standard give 0.
    against_docs: "torch.remainder: the result has the same sign as the divisor"
    case:
      op: remainder
      inputs:
        x: {values: [-4]}
        y: {values: [2]}

  - id: executorch-fmod-through-float64
    title: fmod takes int64 through float64
    when: {op: fmod, result.dtype: int64, any.magnitude: {min: 9007199254740992}}
    fails: {gives: 'stored(fmod(float64(x), float64(y)))'}
    why: fmod(2^53 + 1, 2) is 0.
    case:
      op: fmod
      inputs:
        x: {dtype: int64, values: [9007199254740993]}
        y: {dtype: int64, values: [2]}

  - id: executorch-floor-divide-is-not-whole
    title: floor_divide of floats is not always a whole number, and loses the sign of zero
    when: {op: floor_divide, result.dtype: floats}
    fails:
      at: y != 0
      gives: r = fmod(x, y); (x - r) / y - (r != 0 and signbit(r) != signbit(y))
    why: >-
      It takes (x - fmod(x, y)) / y, and lacks ATen's last step, which rounds that. In float64, 3 // 0.1 is
      29.000000000000004. And -0.3 // -0.6 is -0.
    against_docs: "torch.floor_divide: computes input divided by other, elementwise, and floors the result"
    case:
      op: floor_divide
      inputs:
        x: {dtype: float64, values: [3]}
        y: {dtype: float64, values: [0.1]}

  - id: executorch-floor-divide-by-zero
    title: floor_divide by zero is an infinity with the sign of the dividend, even for 0 and NaN
    when: {op: floor_divide, result.dtype: floats, y.holds: zero}
    fails: {at: y == 0, gives: 'where(signbit(x), -inf, inf)'}
    why: So 0 // 0 is inf and not NaN, and 1 // -0.0 is inf and not -inf.
    case:
      op: floor_divide
      inputs:
        x: {values: [0]}
        y: {values: [0]}

  - id: executorch-integer-pow
    title: pow of integers goes through float64
    when: {op: [pow, square], result.dtype: ints}
    fails:
      - {when: {op: pow}, at: abs(x) ** y > largest, kind: value, got: '0|-2147483648|-9223372036854775808'}
      - {when: {op: square}, at: x * x > largest, kind: value, got: '0|-2147483648|-9223372036854775808'}
      - {when: {result.dtype: int64}, at: abs(exact) > 9007199254740992, gives: 'exact * between(1 - 3e-16, 1 + 3e-16)'}
      - {when: {result.dtype: int64}, at: abs(exact) > 9223372036854775000, kind: value, got: '-9223372036854775808'}
      - {when: {op: pow}, at: x == -1 and y > 9007199254740992, gives: 1}
    why: >-
      In int64, 3 ** 39 ends in 256 and not 267. A power past the dtype's range does not wrap, as ATen's does,
      but is what C's cast makes of it. Export lowers square to pow.
    case:
      op: pow
      inputs:
        x: {dtype: int64, values: [3]}
        y: {dtype: int64, values: [39]}

  - id: executorch-square-is-pow
    title: square is not always rounded to nearest
    depends_on: a C library whose pow is not correctly rounded, such as glibc
    when: {op: square, dtype: [float32, float64]}
    fails: {kind: value, ulps: {max: 0.52}}
    why: Export lowers it to pow, and the kernel calls the C library's even for an exponent of 2.
    category: policy
    case:
      op: square
      inputs:
        x: {values: [7.233022]}

  - id: executorch-cos-of-a-huge-angle
    title: cos and tan of a huge float64 next to a multiple of pi / 2 are off by up to 15 ulps
    depends_on: a C library that reduces the angle as glibc does
    when: {op: [cos, tan], dtype: float64, magnitude: {min: 1e15}}
    fails: {at: abs(x) > 1e15, kind: value, ulps: {max: 15}}
    why: The kernels call the C library's functions.
    category: policy
    case:
      op: cos
      inputs:
        x: {dtype: float64, values: [5.319372648326541e+255]}

  - id: executorch-casts-round-twice
    title: A cast to float16 or bfloat16 rounds twice, through float32
    when:
      - {op: astype, dtype: [float64, complex128], args.dtype: halves}
      - {op: astype, dtype: [int32, int64], args.dtype: bfloat16}
    fails: {gives: stored(float32(x))}
    why: A value just past a tie becomes the tie, and then goes to even, as in ATen. So 1 + 2^-11 + 2^-52 becomes 1.
    case:
      op: astype
      inputs:
        x: {dtype: float64, values: [1.0004882812500002]}
      args: {dtype: float16}

  - id: executorch-cast-between-complex-dtypes
    title: A cast between complex64 and complex128 copies bytes, and can write past its result
    when:
      - {op: astype, dtype: complex64, args.dtype: complex128}
      - {op: astype, dtype: complex128, args.dtype: complex64}
    fails:
      - {instead: returns garbage}
      - {kind: [unwritten, out-of-bounds, crash]}
    why: >-
      The kernel takes the result to have the input's dtype. It fills half of a complex128 result, and twice the
      memory of a complex64 one.
    case:
      op: astype
      inputs:
        x: {dtype: complex64, values: [1+2j, 3+4j]}
      args: {dtype: complex128}

  - id: executorch-quantize-overflows
    title: quantize gives the least value for all that is far too large
    when: {op: quantize}
    fails:
      - {at: x / scale > 2147483000, gives: stored(largest + 1)}
      - {when: {scale.ndim: 1}, at: exact > 0 and abs(x) > 1e7, gives: stored(largest + 1)}
    why: It casts the quotient to an integer before it clamps. So inf and 1e30 give -128 in int8, and not 127.
    case:
      op: quantize
      inputs:
        x: {values: [1e30]}
        scale: {values: 1}

  - id: executorch-dequantize-wraps-int32
    title: dequantize of int32 wraps as it subtracts the zero point
    when: {op: dequantize, dtype: int32, zero_point.magnitude: {min: 1}}
    fails: {at: abs(x) > 2147483000, gives: -exact}
    why: The difference is held in int32, so 2^31 - 1 with a zero point of -1 comes out negative.
    case:
      op: dequantize
      inputs:
        x: {dtype: int32, values: [2147483647]}
        scale: {values: 1}
        zero_point: {dtype: int32, values: -1}
