# PyTorch's fused attention and its products, on a CPU. Attention's math back end has none of these faults.
# Each was reproduced with torch 2.13.0 alone.
backend: [torch, torch-compile]
checked: "2.13.0"
device: cpu
faults:
  - id: torch-attention-drops-nan-among-few-keys
    title: attention gives zeros for a row of NaN scores, among fewer keys than a vector holds
    when: {op: attention, any.holds: nonfinite, sizes.keys: {max: 15}}
    fails: {output: values, at: isnan(exact), gives: 0}
    why: >-
      The row comes out as if it were fully masked. With more keys it is NaN, as it should be. A vector
      holds 8 float32 scores with AVX2, and 16 with AVX-512.
    case:
      op: attention
      inputs:
        q: {shape: [1, 1, 1, 1], values: [.nan]}
        k: {shape: [1, 1, 2, 1], values: [1, 2]}
        v: {shape: [1, 1, 2, 1], values: [1, 3]}

  - id: torch-half-attention-infinite-score
    title: attention in half precision gives zeros for a row with a score of inf
    when: {op: attention, dtype: halves, any.holds: infinite, sizes.keys: {min: 8}}
    fails: {output: values, at: isnan(exact), gives: 0}
    why: >-
      A score of inf gives NaN in float32, in the math back end, and among the keys that fill no vector.
      Among the others the row comes out as zeros, so an overflow upstream goes unseen.
    case:
      op: attention
      inputs:
        q: {dtype: bfloat16, shape: [1, 1, 1, 1], values: [.inf]}
        k: {dtype: bfloat16, shape: [1, 1, 16, 1], fill: 1}
        v: {dtype: bfloat16, shape: [1, 1, 16, 1], fill: 1}

  - id: torch-attention-gradient-under-a-large-mask
    title: the gradients of attention are too large where a large negative mask covers a whole row
    when: {op: attention, grad: true, mask.least: {max: -30000}}
    fails: {output: grad, gives: 'exact * between(0.9, 1.1 * n)'}
    why: >-
      The forward pass saves the row's maximum plus the logarithm of its total, as one number. Beside -1e9
      the logarithm is rounded away, so the backward pass gives each of n keys the weight 1, and not 1/n.
    case:
      op: attention
      inputs:
        q: {shape: [1, 1, 1, 1], values: [0]}
        k: {shape: [1, 1, 2, 1], values: [0, 0]}
        v: {shape: [1, 1, 2, 1], values: [1, 3]}
        mask: {values: [[-1.0e+9, -1.0e+9]]}
      grad: {shape: [1, 1, 1, 1], values: [1]}

  - id: torch-causal-attention-scale-below-zero
    title: causal attention gives NaN where the scale is zero or negative
    when: {op: attention, args.causal: true, args.scale: {max: 0}}
    fails: {gives: nan}
    why: Each row that has a masked key is NaN, as if the mask's -inf were multiplied by the scale.
    case:
      op: attention
      inputs:
        q: {shape: [1, 1, 2, 1], values: [1, 1]}
        k: {shape: [1, 1, 2, 1], values: [0, 0]}
        v: {shape: [1, 1, 2, 1], values: [1, 3]}
      args: {causal: true, scale: -1}

  - id: torch-half-attention-gradient-of-keys
    title: attention in half precision adds the gradients of k and v up in that dtype
    when: {op: attention, dtype: halves, grad: true, sizes.queries: {min: 33}}
    fails: {output: [grad.k, grad.v], kind: precision}
    why: >-
      The total is rounded after each block of 32 to 256 queries. In bfloat16, 100,000 queries that each
      give one key the gradient 0.25 add up to 16,384, and not 25,000.
    case:
      op: attention
      inputs:
        q: {dtype: bfloat16, shape: [1, 1, 160, 1], fill: 0}
        k: {dtype: bfloat16, shape: [1, 1, 1, 1], fill: 0}
        v: {dtype: bfloat16, shape: [1, 1, 1, 1], fill: 1}
      grad: {shape: [1, 1, 160, 1], fill: 0.03125, set: [{at: [0, 0, 0, 0], value: 256}]}

  - id: torch-int64-matmul-far-rows
    title: matmul of int64 reads the wrong elements of a view whose rows lie gigabytes apart
    backend: torch
    depends_on: an x86 build of PyTorch
    when: {op: matmul, dtype: int64, any.layout: far, sizes.k: {min: 9}}
    fails: {output: values, instead: returns garbage}
    why: >-
      Nine ones times a column of 1, 10, 100 and so on, 2^29 elements apart, give 11111112: the last row is
      read from the place of the first. Eight rows are right, and so are the other dtypes.
    case:
      op: matmul
      inputs:
        x: {dtype: int64, values: [0, 0, 0, 0, 0, 0, 0, 0, 1]}
        y: {dtype: int64, shape: [9, 2], fill: arange, layout: far}
