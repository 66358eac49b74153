# Elementwise ops, casts and sorting, judged by the array API standard. All but the last come from NumPy.
# Each was reproduced with array-api-strict 2.6.1 and NumPy 2.4.6 alone.
backend: array-api:array_api_strict
checked: "2.6.1"
faults:
  - id: array-api-strict-complex-log1p
    title: log1p of a small complex number loses its real part
    when: {op: log1p, dtype: [complex64, complex128]}
    fails: {gives: 'log(sqrt((1 + x.real) ** 2 + x.imag ** 2))'}
    why: It takes the logarithm of the modulus of 1 + x, so log1p(1e-10+0j) is 0 in complex64.
    against_docs: "The array API standard, log1p: it is more accurate than log(1 + x) near zero"
    case:
      op: log1p
      inputs:
        x: {dtype: complex64, values: [1e-10+0j]}

  - id: array-api-strict-complex-expm1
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

  - id: array-api-strict-pow-takes-a-root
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

  - id: array-api-strict-cos-nearest-a-zero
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

  - id: array-api-strict-argsort-of-a-scalar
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

  - id: array-api-strict-complex-to-bool
    title: astype refuses to cast a complex array to bool
    when: {op: astype, dtype: [complex64, complex128], args.dtype: bool}
    fails: {kind: unexpected-error, message: should not be permitted}
    why: It takes bool for one of the real-valued dtypes, to which that cast is not permitted.
    against_docs: "The array API standard, astype: 0 + 0j must cast to False, and all other values to True"
    case:
      op: astype
      inputs:
        x: {values: [0j, 2j]}
      args: {dtype: bool}
