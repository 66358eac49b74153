# NumPy, and bfloat16 from ml_dtypes. Each was reproduced with NumPy 2.4.6 and ml_dtypes 0.6.0 alone.
backend: numpy
checked: "2.4.6"
faults:
  - id: numpy-float16-column-sums
    title: float16 sums and products accumulate in float16, except along the innermost axis
    when:
      - {op: [sum, nansum, nanmean, prod], result.dtype: float16, length: {min: 3}, along_innermost: false}
      - {op: [sum, nansum, nanmean, prod], result.dtype: float16, length: {min: 3}, axis_count: {min: 2}}
      - {op: [sum, nansum, nanmean, prod], result.dtype: float16, length: {min: 8193}, casts: true}
      - {op: [nansum, nanmean], dtype: float16, length: {min: 3}, layout: broadcast}
      - {op: mean, args.dtype: float16, length: {min: 3}}
      - {op: mean, out.dtype: float16, length: {min: 3}}
    fails: {instead: accumulates in half precision}
    why: >-
      The accumulator is wide only within one pass of the inner loop, so 3,000 float16 ones sum to 3000 along a
      row and to 2048 down a column.
    category: documented
    documented_in: >-
      numpy.sum: dtype is that of the accumulator, and the more precise summation is used only along the fast axis
    case:
      op: sum
      inputs:
        x: {dtype: float16, shape: [3000, 2], fill: 1}
      args: {axis: 0}

  - id: numpy-half-scans
    title: Running sums and products accumulate in float16 or bfloat16
    when: {op: [cumsum, cumprod, logcumsumexp], result.dtype: halves, length: {min: 2}}
    fails: {instead: accumulates in half precision}
    why: Each step starts from the rounded element before it, so the cumsum of 3,000 float16 ones ends at 2048.
    category: documented
    documented_in: "numpy.cumsum and numpy.ufunc.accumulate: the accumulator has the result's dtype"
    case:
      op: cumsum
      inputs:
        x: {dtype: float16, shape: [3000], fill: 1}

  - id: numpy-bfloat16-sums
    title: bfloat16 reductions accumulate in bfloat16 along every axis
    when: {op: [sum, nansum, mean, nanmean, prod, var, std], result.dtype: bfloat16}
    fails: {instead: accumulates in half precision}
    why: The loops of ml_dtypes add one element at a time, so 600 ones sum to 256 and their mean is 0.43.
    category: documented
    documented_in: >-
      numpy.sum, numpy.mean and numpy.var: the accumulator has the input's precision unless dtype names another
    case:
      op: mean
      inputs:
        x: {dtype: bfloat16, shape: [600], fill: 1}

  - id: numpy-float8-sums
    title: float8 sums and means accumulate in float8
    when: {op: [sum, mean], result.dtype: [float8_e4m3fn, float8_e5m2], length: {min: 2}}
    fails: {instead: accumulates in half precision}
    why: The loops of ml_dtypes add one element at a time, so 100 ones sum to 16 in float8_e4m3fn.
    category: documented
    documented_in: "numpy.sum and numpy.mean: the accumulator has the input's precision unless dtype names another"
    case:
      op: sum
      inputs:
        x: {dtype: float8_e4m3fn, shape: [100], fill: 1}

  - id: numpy-float8-into-bfloat16
    title: A sum or mean of float8 refuses dtype=bfloat16
    when: {op: [sum, mean], dtype: [float8_e4m3fn, float8_e5m2], result.dtype: bfloat16}
    fails: {kind: unexpected-error, message: No loop matching}
    why: NumPy finds no loop between two dtypes of ml_dtypes, though astype converts them.
    category: policy
    case:
      op: sum
      inputs:
        x: {dtype: float8_e4m3fn, values: [1, 2]}
      args: {dtype: bfloat16}

  - id: numpy-float16-mean-total
    title: nanmean of float16, and mean with dtype=float16, round the total before they divide
    when:
      - {op: nanmean, result.dtype: float16}
      - {op: mean, args.dtype: float16}
      - {op: mean, out.dtype: float16}
    fails: {instead: rounds every step}
    why: Plain mean sums float16 in float32, but these do not, so the nanmean of [40000, 40000] is inf.
    category: documented
    documented_in: >-
      numpy.nanmean: the mean is computed in the input's precision; numpy.mean: dtype is the type to compute in
    case:
      op: nanmean
      inputs:
        x: {dtype: float16, values: [40000, 40000]}

  - id: numpy-float16-variance
    title: var and std of float16 work in float16 throughout
    when: {op: [var, std], dtype: float16}
    fails:
      - {instead: rounds every step}
      - {instead: accumulates in half precision}
    why: The total behind the mean overflows, so the variance of [40000, 40000] is inf and not 0.
    category: documented
    documented_in: "numpy.var: the variance is computed in the input's precision"
    case:
      op: var
      inputs:
        x: {dtype: float16, values: [40000, 40000]}

  - id: numpy-float16-norm
    title: vector_norm of float16 takes powers in float16
    when: {op: vector_norm, dtype: float16}
    fails:
      - {instead: rounds every step}
      - {instead: accumulates in half precision}
    why: A square overflows from 256 on, so the norm of [300, 400] is inf and not 500.
    category: policy
    case:
      op: vector_norm
      inputs:
        x: {dtype: float16, values: [300, 400]}

  - id: numpy-half-add-at
    title: add.at accumulates in float16 or bfloat16
    when: {op: [index_add, scatter_add], dtype: halves, index.duplicates: {min: 2}}
    fails: {instead: accumulates in half precision}
    why: It adds one element at a time into the result, so float16 2048 + 1 + 1 stays 2048.
    category: policy
    case:
      op: index_add
      inputs:
        x: {dtype: float16, values: [2048]}
        index: {dtype: int64, values: [0, 0]}
        source: {dtype: float16, values: [1, 1]}

  - id: numpy-bfloat16-nan-not-skipped
    title: nansum and nanmean of bfloat16 do not skip NaN
    when: {op: [nansum, nanmean], dtype: bfloat16, holds: nan}
    fails: {gives: 'where(any(isnan(x)), nan, exact)'}
    why: NumPy looks for NaN only in subclasses of np.inexact, and bfloat16 is not one.
    against_docs: "numpy.nansum: the sum of array elements, treating NaNs as zero"
    case:
      op: nansum
      inputs:
        x: {dtype: bfloat16, values: [1, nan]}

  - id: numpy-bfloat16-median-nan
    title: The median of bfloat16 with a NaN depends on where the NaN stands
    when: {op: [median, nanmedian], dtype: bfloat16, holds: nan}
    fails:
      - {when: {length: {not: {multiple_of: 2}}, op: median}, gives: 'where(any(isnan(x)), x, exact)'}
      - when: [{length: {multiple_of: 2}}, {op: nanmedian}]
        gives: >-
          where(any(isnan(x)), between(min(where(isnan(x), inf, x)), max(where(isnan(x), -inf, x))), exact)
      - {gives: 'where(any(isnan(x)), nan, exact)'}
    why: >-
      NumPy expects a sort to put NaN last, and bfloat16's leaves it anywhere. The median of [nan, 1, 2] is 1,
      that of [1, nan, 2] is NaN, and that of [1, 2, nan] is 2.
    case:
      op: median
      inputs:
        x: {dtype: bfloat16, values: [nan, 1, 2]}

  - id: numpy-bfloat16-nanmedian-raises
    title: nanmedian of bfloat16 along an axis raises if there is a NaN
    when: {op: nanmedian, dtype: bfloat16, holds: nan, axis_form: one}
    fails: {kind: unexpected-error, message: numpy.bytes_|got NoneType}
    why: It goes through a masked array, whose fill value for bfloat16 is a string of bytes.
    against_docs: "numpy.nanmedian: the median along the specified axis, while ignoring NaNs"
    case:
      op: nanmedian
      inputs:
        x: {dtype: bfloat16, values: [[1, nan, 2], [1, 2, 3]]}
      args: {axis: 1}

  - id: numpy-median-wrong-destination
    title: median and nanmedian take a destination of the wrong shape
    when: {op: [median, nanmedian], switch: wrong_destination}
    fails: missing-error
    why: >-
      nanmedian broadcasts its result into the destination. With keepdims=True both write into one slice of it,
      and leave the rest as it was.
    against_docs: "numpy.median: out must have the same shape as the expected output"
    case:
      op: median
      inputs:
        x: {values: [1, 2, 3]}
      args: {axis: 0, keepdims: true}
      out: {shape: [4]}
      dialect: {wrong_destination: error}
      expect: {error: shape}

  - id: numpy-nanmean-refuses-bfloat16
    title: nanmean refuses bfloat16 as its dtype or destination
    when: {op: nanmean, result.dtype: bfloat16, dtype: [float16, float32, float64]}
    fails: {kind: unexpected-error, message: must be inexact}
    why: It takes bfloat16 for an integer type, since that is no subclass of np.inexact. mean accepts it.
    category: policy
    case:
      op: nanmean
      inputs:
        x: {values: [1, 2]}
      args: {dtype: bfloat16}

  - id: numpy-bfloat16-result-dtype
    title: matmul, vector_norm and nanmedian of bfloat16 give another dtype
    when: {op: [matmul, vector_norm, nanmedian], dtype: bfloat16}
    fails: dtype
    why: >-
      matmul has no bfloat16 loop and gives float32. The other two take bfloat16 for an integer type and give
      float64.
    category: policy
    case:
      op: matmul
      inputs:
        x: {dtype: bfloat16, values: [1, 2]}
        y: {dtype: bfloat16, values: [3, 4]}

  - id: numpy-median-overflow
    title: The median of large finite values is infinite
    when:
      - {op: [median, nanmedian], dtype: [float32, bfloat16], magnitude: {min: 1.7e38}}
      - {op: [median, nanmedian], dtype: float64, magnitude: {min: 8.9e307}}
      - {op: nanmedian, dtype: float16, magnitude: {min: 32768}}
      - {op: median, out.dtype: float16, magnitude: {min: 32768}}
    fails: {output: values, gives: 'where(abs(exact) >= largest / 2, exact * inf, exact)'}
    why: It adds the two middle values before it halves them, so the median of float32 [3e38, 3e38] is inf.
    category: policy
    case:
      op: median
      inputs:
        x: {values: [3e38, 3e38]}

  - id: numpy-scan-wrong-destination
    title: Running sums, products and extremes take some destinations of the wrong shape
    when: {op: [cumsum, cumprod, cummax, cummin, logcumsumexp], switch: wrong_destination, out.ndim: {min: 2}}
    fails: missing-error
    why: >-
      ufunc.accumulate leaves the shape to its iterator, which broadcasts and ignores further axes. The cumsum of
      a [2, 3] matrix into a [2, 3, 2] destination fills one half and leaves the other as it was.
    against_docs: "numpy.cumsum: out must have the same shape and buffer length as the expected output"
    case:
      op: cumsum
      inputs:
        x: {shape: [2, 3], fill: 1}
      args: {axis: 0}
      out: {shape: [2, 3, 2]}
      dialect: {wrong_destination: error}
      expect: {error: shape}

  - id: numpy-bfloat16-destination-refused
    title: A sum with dtype=bfloat16 into a destination is refused, depending on earlier calls
    depends_on: a process that has not yet made the same reduction without a destination
    when: {op: [sum, nansum, prod, mean, cumsum, cumprod], args.dtype: bfloat16, casts: true, out: true}
    fails: {kind: unexpected-error, message: found a user loop for ufunc}
    why: >-
      NumPy finds no loop for a float64 input, dtype=bfloat16 and a bfloat16 destination, unless an earlier call
      has left one in the ufunc's cache.
    against_docs: "numpy.sum: dtype is the type of the accumulator, and out is cast to if necessary"
    case:
      op: sum
      inputs:
        x: {dtype: float64, values: [1, 2]}
      args: {dtype: bfloat16}
      out: {}

  - id: numpy-bfloat16-nanmedian-of-infinities
    title: nanmedian of bfloat16 along a short axis is NaN where it should be infinite
    when:
      - {op: nanmedian, dtype: bfloat16, result.holds: infinite, axis_form: one}
      - {op: nanmedian, dtype: bfloat16, result.magnitude: {min: 1.7e38}, axis_form: one}
    fails: {gives: 'where(abs(exact) >= 1.7e38, nan, exact)'}
    why: >-
      It goes through a masked array, whose division masks every result that is not finite. The rows [1, inf] give
      NaN, and inf in float32.
    against_docs: "numpy.nanmedian: the median along the specified axis, while ignoring NaNs"
    case:
      op: nanmedian
      inputs:
        x: {dtype: bfloat16, values: [[inf, inf, inf], [1, 2, 3]]}
      args: {axis: 1}

  - id: numpy-bfloat16-scan-crash
    title: Long running sums, products and extremes of bfloat16 crash
    versions: "<2.2"
    checked: "2.1.3"
    when: {op: [cumsum, cumprod, cummax, cummin, logcumsumexp], result.dtype: bfloat16, size: {min: 500}}
    fails: crash
    why: >-
      For a large array, ufunc.accumulate releases Python's lock around a loop of ml_dtypes that needs it.
    case:
      op: logcumsumexp
      inputs:
        x: {dtype: bfloat16, shape: [1025], fill: 0}
      args: {axis: 0}

  - id: numpy-float16-long-row-sums
    title: float16 sums along a row are rounded to float16 after every 8,192 elements
    versions: "<2.3"
    checked: "2.2.6"
    when: {op: [sum, nansum, nanmean, prod], result.dtype: float16, length: {min: 8193}}
    fails: {instead: accumulates in half precision}
    why: >-
      The inner loop sees one buffer at a time, and its accumulator is wide only within one. So 2048 and 1 in the
      first buffer, and -2048 in the second, sum to 0.
    category: policy
    case:
      op: sum
      inputs:
        x:
          dtype: float16
          shape: [8193]
          fill: 0
          set: [{at: [0], value: 2048}, {at: [1], value: 1}, {at: [8192], value: -2048}]
