# ExecuTorch's convolution, pooling, upsampling and padding. Each was reproduced with executorch 1.4.1 alone.
backend: executorch
checked: "1.4.1"
faults:
  - id: executorch-half-convolution
    title: A convolution accumulates in float16 or bfloat16
    when: {op: [conv, conv_transpose], dtype: halves}
    fails:
      - {output: values, instead: accumulates in half precision}
      - {output: grad, kind: precision}
    why: Each product and each partial sum is rounded, so 300 channels of bfloat16 ones give 256.
    category: policy
    case:
      op: conv
      inputs:
        x: {dtype: bfloat16, shape: [1, 300, 1], fill: 1}
        weight: {dtype: bfloat16, shape: [1, 300, 1], fill: 1}

  - id: executorch-half-avg-pool
    title: avg_pool accumulates in float16 or bfloat16
    when: {op: avg_pool, dtype: halves}
    fails: {instead: accumulates in half precision}
    why: The mean of a window of 512 bfloat16 ones is 0.5.
    category: policy
    case:
      op: avg_pool
      inputs:
        x: {dtype: bfloat16, shape: [1, 1, 512], fill: 1}
      args: {kernel: 512}

  - id: executorch-max-pool-drops-nan
    title: max_pool drops a NaN, unless it comes first in its window
    when: {op: max_pool, holds: nan}
    fails: {output: values, instead: drops NaN}
    why: The maximum of [1, nan] is 1, and that of [nan, 1] is NaN.
    case:
      op: max_pool
      inputs:
        x: {values: [[[1, nan]]]}
      args: {kernel: 2}

  - id: executorch-max-pool-gradient-is-added
    title: The gradient of max_pool is added to whatever its destination held
    when: {op: max_pool, grad: true}
    fails:
      - {when: {dtype: float16}, output: grad.x, gives: 'exact + between(202, 204.5)'}
      - {output: grad.x, kind: value, got: '1\.53[0-9]*e\+16|1\.7838[0-9]*e\+127'}
    why: >-
      The kernel never clears it, and the memory planner hands out memory that other tensors have used. The entry
      accepts what the 0x5a bytes with which the adapter fills that memory become.
    case:
      op: max_pool
      inputs:
        x: {values: [[[1, 2]]]}
      args: {kernel: 2}
      grad: true

  - id: executorch-pool-stride-of-zero
    title: A pool with a stride of 0 divides by it and kills the process
    when: {op: [max_pool, avg_pool], args.stride: 0}
    fails: {kind: crash, message: Floating point exception}
    why: The argument check does not stop it.
    case:
      op: max_pool
      inputs:
        x: {values: [[[1, 2]]]}
      args: {kernel: 2, stride: 0}
      expect: {error: argument}

  - id: executorch-pool-oversized-window
    title: A pool takes a window that is larger than its input by less than the stride
    when: {op: [max_pool, avg_pool], switch: oversized_window, args.stride: {min: 2}}
    fails: missing-error
    why: The count of windows is rounded toward zero and not down, so there is one. ATen refuses the call.
    case:
      op: max_pool
      inputs:
        x: {values: [[[1, 2]]]}
      args: {kernel: 3}
      expect: {error: shape}

  - id: executorch-resizing-in-float32
    title: adaptive_avg_pool and antialiased interpolate compute float64 in float32
    when:
      - {op: adaptive_avg_pool, dtype: float64}
      - {op: interpolate, dtype: float64, args.mode: area}
      - {op: interpolate, dtype: float64, args.antialias: true}
    fails:
      - {instead: computes in float32}
      - {when: {magnitude: {max: 8}}, kind: value, error: {max: 2.4e-7}} # a term that is added before it is rounded
      - {when: {magnitude: {min: 3.4e38}}, kind: nonfinite, got: '-?inf|nan'}
    why: The sums, or the weights, are held in variables of type float. The mean of [0.1] is 0.10000000149.
    case:
      op: adaptive_avg_pool
      inputs:
        x: {dtype: float64, values: [[[0.1]]]}
      args: {output_size: 1}

  - id: executorch-interpolate-weights-in-float32
    title: Linear interpolate of float64 takes its coordinates in float32
    when: {op: interpolate, dtype: float64, args.mode: [linear, bilinear], args.antialias: false}
    fails: {instead: computes in float32}
    why: With a scale_factor of 0.6, the weights 2/3 and 1/3 are right to seven digits.
    case:
      op: interpolate
      inputs:
        x: {dtype: float64, values: [[[0, -1]]]}
      args: {scale_factor: 0.6, mode: linear}

  - id: executorch-half-antialias
    title: Antialiased interpolate accumulates in float16 or bfloat16
    when: {op: interpolate, dtype: halves, args.antialias: true}
    fails:
      - precision
      - {when: {length: {min: 256}}, gives: 'exact * between(0.05, 1)'} # the total stops growing
    why: Each weighted element is added straight into a total of the dtype, so 1,024 bfloat16 ones average to 0.5.
    category: policy
    case:
      op: interpolate
      inputs:
        x: {dtype: bfloat16, shape: [1, 1, 1, 1024], fill: 1}
      args: {size: 1, mode: bilinear, antialias: true}

  - id: executorch-pad-channels-last
    title: Replication padding of a channels-last tensor copies the wrong elements
    when: {op: pad, layout: nhwc, args.mode: replicate}
    fails: {instead: reads and writes in another layout}
    why: The kernel accepts the dim order, and then indexes the memory as if it were contiguous.
    case:
      op: pad
      inputs:
        x: {shape: [1, 2, 1, 2], fill: arange, layout: nhwc}
      args: {pad: [1, 0, 0, 0, 0, 0], mode: replicate}

  - id: executorch-negative-padding
    title: Constant padding refuses a negative margin
    when: {op: pad, args.mode: constant, args.pad: {max: -1}}
    fails: {kind: unexpected-error, message: Padding values must be non-negative}
    why: ATen's constant_pad_nd cuts that much off, and export hands the call on as it is.
    case:
      op: pad
      inputs:
        x: {values: [1, 2]}
      args: {pad: [-1, 2]}
