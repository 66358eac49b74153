# NumPy's elementwise ops, casts, sorting and indexing.
# Each was reproduced with NumPy 2.4.6 and ml_dtypes 0.6.0 alone.
backend: numpy
checked: "2.4.6"
faults:
  - id: numpy-tests-into-strided-destination
    title: isnan, isinf, isfinite and signbit leave most of a strided destination unwritten
    when:
      op: [isnan, isinf, isfinite, signbit]
      dtype: [float32, float64]
      out.layout: {not: [contiguous, offset]}
      out: true
      size: {min: 16}
    fails: [unwritten, {instead: returns garbage}]
    why: >-
      Of each 16 elements the vector loop writes 4 in float32 and 2 in float64, and those may be wrong. So
      np.isnan(x, out=mask[::2]) misses a NaN.
    depends_on: a build with vector loops for these functions
    case:
      op: isnan
      inputs:
        x: {shape: [16], fill: nan}
      out: {layout: strided}

  - id: numpy-complex-log1p
    title: log1p of a small complex number loses its real part
    when: {op: log1p, dtype: [complex64, complex128]}
    fails: {gives: 'log(sqrt((1 + x.real) ** 2 + x.imag ** 2))'}
    why: It takes the logarithm of the modulus of 1 + x, so log1p(1e-10+0j) is 0 in complex64.
    case:
      op: log1p
      inputs:
        x: {dtype: complex64, values: [1e-10+0j]}

  - id: numpy-complex-expm1
    title: expm1 of a complex number is wrong where exp of its real part is 0 or overflows
    when: {op: expm1, dtype: [complex64, complex128]}
    fails:
      - at: x.real == -inf or isinf(like_x(exp(x.real))) or isnan(x.real)
        gives: ['expm1(x.real) * cos(x.imag) - 2 * sin(x.imag / 2) ** 2', 'exp(x.real) * sin(x.imag)']
      - {at: isinf(like_x(exp(x.real))), gives: exact * inf}
      - {at: x.real == -inf and isfinite(x.imag), kind: value, ulps: {max: 2}}
    why: >-
      Its formula has no special cases. expm1(inf+0j) is inf+nanj, and expm1(-inf+2j) misses -1 by an ulp or two.
      Both parts overflow as soon as exp of the real part does.
    against_docs: "The array API standard, expm1: special cases"
    case:
      op: expm1
      inputs:
        x: {dtype: complex64, values: [inf+0j]}

  - id: numpy-pow-takes-a-root
    title: pow with one exponent of 0.5 is sqrt, which differs at -0 and -inf
    when: {op: pow, y.holds: fraction, result.dtype: [float32, float64]}
    fails: {at: y == 0.5 and (x == 0 or x == -inf), gives: sqrt(x)}
    why: pow(-inf, 0.5) is nan and pow(-0.0, 0.5) is -0. With an exponent for each element they are inf and 0.
    against_docs: "The array API standard, pow: special cases"
    case:
      op: pow
      inputs:
        x: {values: [-inf, 4]}
        y: {values: 0.5}

  - id: numpy-cos-nearest-a-zero
    title: cos of the float64 that lies nearest to a multiple of pi/2 is off by 8 ulps
    when: {op: cos, dtype: float64, magnitude: {min: 5.3e+255}}
    fails: {at: abs(x) > 5.3193726483e+255 and abs(x) < 5.3193726484e+255, kind: value, ulps: {max: 9}}
    depends_on: glibc
    why: The C library reduces that argument with too few bits of pi. Python's math.cos gives the same.
    category: policy
    case:
      op: cos
      inputs:
        x: {dtype: float64, values: [5.319372648326541e+255]}

  - id: numpy-argsort-of-a-scalar
    title: argsort takes a 0-d array for a vector
    when: {op: argsort, ndim: 0}
    fails: missing-error
    why: It gives [0], of shape [1], for the axes 0 and -1. sort refuses them.
    category: policy
    case:
      op: argsort
      inputs:
        x: {values: 3}
      dialect: {scalar_axis: error}
      expect: {error: axis}

  - id: numpy-complex-sign-drops-nan
    title: sign of a complex number with an infinite part overlooks a NaN in the other
    when: {op: sign, dtype: [complex64, complex128], holds: {all: [infinite, nan]}}
    fails: {at: isinf(x.real) or isinf(x.imag), gives: 'where(isinf(x), sign(x), 0)'}
    why: sign(inf+nanj) is 1, where the array API standard has nan+nanj.
    against_docs: "numpy.sign: nan is returned for nan inputs"
    case:
      op: sign
      inputs:
        x: {dtype: complex64, values: [inf+nanj]}

  - id: numpy-float16-nextafter-of-zeros
    title: nextafter from one zero to the other keeps the first in float16
    when: {op: nextafter, result.dtype: float16, holds: zero}
    fails: {at: x == 0 and y == 0, gives: x}
    why: nextafter(-0.0, 0.0) is -0 in float16, and 0 in every other float, as in C.
    against_docs: "The array API standard, nextafter: if x is -0 and y is +0, the result is +0"
    case:
      op: nextafter
      inputs:
        x: {dtype: float16, values: [-0.0]}
        y: {dtype: float16, values: [0]}

  - id: numpy-narrow-casts-round-twice
    title: A cast to bfloat16 or float8 rounds twice, through float32
    when:
      - {op: astype, dtype: float64, args.dtype: [bfloat16, float8_e4m3fn, float8_e5m2]}
      - {op: astype, dtype: [int32, int64, uint32, uint64], args.dtype: bfloat16}
    fails: {instead: computes in float32}
    why: >-
      A value just past a tie becomes the tie, and then goes to even. So 1 + 2^-8 + 2^-52 becomes 1 in bfloat16.
      NumPy's own float16 is rounded once.
    case:
      op: astype
      inputs:
        x: {dtype: float64, values: [1.0039062500000002]}
      args: {dtype: bfloat16}

  - id: numpy-python-float-widens-bfloat16
    title: A Python float widens bfloat16 and float8
    when:
      - {result.dtype: [bfloat16, float8_e4m3fn, float8_e5m2], x: {layout: scalar, dtype: float64}}
      - {result.dtype: [bfloat16, float8_e4m3fn, float8_e5m2], y: {layout: scalar, dtype: float64}}
      - {result.dtype: bfloat16, op: clip, any: {layout: scalar, dtype: float64}}
    fails:
      - dtype
      - {when: {op: nextafter}, kind: value, ulps: {max: 1}}
      - {when: {op: nextafter}, at: isinf(x), kind: nonfinite, got: -?inf}
    why: x + 0.5 is float32 for a bfloat16 x, and where(c, x, 0.5) is float64. float16 stays float16.
    against_docs: "NEP 50: a Python float takes the precision of the float array beside it"
    case:
      op: add
      inputs:
        x: {dtype: bfloat16, values: [1]}
        y: {scalar: 0.5}

  - id: numpy-bfloat16-clip-dtype
    title: clip of bfloat16 between two limits gives float32
    when: {op: clip, result.dtype: bfloat16, inputs: 3}
    fails: dtype
    why: ml_dtypes has no loop for clip. With one limit NumPy calls maximum or minimum, which keep the dtype.
    category: policy
    case:
      op: clip
      inputs:
        x: {dtype: bfloat16, values: [1, 5]}
        min: {dtype: bfloat16, values: [2]}
        max: {dtype: bfloat16, values: [3]}

  - id: numpy-where-of-both-halves
    title: where refuses float16 beside bfloat16
    when: {op: where, any.dtype: {all: [float16, bfloat16]}}
    fails: {kind: unexpected-error, message: could not be promoted}
    why: The two have no common dtype for np.result_type, though each ufunc promotes them to float32.
    category: policy
    case:
      op: where
      inputs:
        x: {dtype: float16, values: [1]}
        y: {dtype: bfloat16, values: [2]}
        condition: {dtype: bool, values: [true]}

  - id: numpy-bfloat16-sort-with-nan
    title: A row of bfloat16 that holds a NaN is left in disorder
    when: {op: [sort, argsort], dtype: bfloat16, holds: nan}
    fails:
      - when: {op: sort}
        at: any(isnan(x))
        gives: [nan, 'between(min(where(isnan(x), inf, x)), max(where(isnan(x), -inf, x)))']
      - {when: {op: argsort}, at: any(isnan(x)), gives: 'between(0, n - 1)'}
    why: The comparison of ml_dtypes takes NaN for equal to everything, so [1, nan, 0] stays as it is.
    against_docs: "numpy.sort: nan values are sorted to the end"
    case:
      op: sort
      inputs:
        x: {dtype: bfloat16, values: [1, nan, 0]}

  - id: numpy-bfloat16-search-for-nan
    title: searchsorted of bfloat16 misplaces a NaN, and the values that follow it
    when: {op: searchsorted, dtype: bfloat16, y.holds: nan}
    fails: {gives: 'between(0, n)'}
    why: >-
      NaN compares as equal to everything, and each search starts from the result of the one before it.
      In [1, 2], the values [nan, 3] go to [0, 1] and not to [2, 2].
    against_docs: "numpy.searchsorted works with nan values, in the order of numpy.sort"
    case:
      op: searchsorted
      inputs:
        x: {dtype: bfloat16, values: [1, 2]}
        y: {dtype: bfloat16, values: [nan, 3]}
