# ExecuTorch's normalisations by channel, indexing and moves, and the attention of its LLM extension.
# Each was reproduced with executorch 1.4.1 alone.
backend: executorch
checked: "1.4.1"
faults:
  - id: executorch-channel-norms-one-pass
    title: group_norm and batch_norm take the variance as E[x^2] - E[x]^2, in float32
    when:
      - {op: group_norm}
      - {op: batch_norm, args.training: true}
    fails:
      - {instead: takes the variance in one pass}
      - {when: {dtype: float64}, instead: [computes in float32, takes the variance in one pass]}
    why: >-
      A large mean cancels the variance, which may go negative and give NaN. float64 keeps only seven digits.
    against_docs: "torch.nn.GroupNorm: the variance is torch.var(input, correction=0)"
    case:
      op: group_norm
      inputs:
        x: {values: [[[1000, 1000.125, 1000.25]]]}
      args: {num_groups: 1}

  - id: executorch-half-batch-norm
    title: batch_norm in training accumulates its statistics in float16 or bfloat16
    when: {op: batch_norm, args.training: true, dtype: halves}
    fails: {kind: precision}
    why: In float16 the sum of squares of 8 values near 100 is infinite, and every result is 0.
    category: policy
    case:
      op: batch_norm
      inputs:
        x: {dtype: float16, shape: [8, 1], values: [99, 101, 99, 101, 99, 101, 99, 101]}
      args: {training: true}

  - id: executorch-half-scatter-add
    title: scatter_add accumulates in float16 or bfloat16
    when: {op: scatter_add, dtype: halves, index.duplicates: {min: 2}}
    fails: {instead: accumulates in half precision}
    why: It adds each value straight into the result.
    category: policy
    case:
      op: scatter_add
      inputs:
        x: {dtype: bfloat16, values: [256]}
        index: {dtype: int64, values: [0, 0]}
        source: {dtype: bfloat16, values: [1, 1]}

  - id: executorch-embedding-index-dtype
    title: embedding with float indices aborts the process
    when: {op: embedding, index.dtype: floats}
    fails: {kind: crash, message: Expected indices tensor to have Long or Int}
    why: An assertion stands where an error code belongs.
    case:
      op: embedding
      inputs:
        x: {values: [[1]]}
        index: {values: [0]}
      expect: {error: dtype}

  - id: executorch-concat-of-empty
    title: concat of empty tensors works out a result with no length along the axis
    when: {op: concat, result.empty: true}
    fails: {kind: unexpected-error, message: Attempted to resize a static tensor}
    why: It skips every empty input, where ATen skips only those of shape [0]. Two of [0, 1] give [0, 0] and not [0, 2].
    case:
      op: concat
      inputs:
        x: {shape: [0, 1], values: []}
        y: {shape: [0, 1], values: []}
      args: {axis: 1}

  - id: executorch-slice-channels-last
    title: slice of a channels-last tensor takes the wrong elements
    when: {op: slice, layout: nhwc}
    fails: {instead: reads and writes in another layout}
    why: The kernel accepts the dim order, and then indexes the memory as if it were contiguous.
    case:
      op: slice
      inputs:
        x: {shape: [1, 3, 1, 2], fill: arange, layout: nhwc}
      args: {axis: 1, stop: 2}

  - id: executorch-selection-channels-last
    title: gather and topk of a channels-last tensor take the wrong elements
    when:
      - {op: [take_along_axis, topk], any.layout: nhwc}
      - {op: [take_along_axis, topk], out.layout: nhwc}
    fails:
      - {instead: returns garbage}
      - {kind: [unwritten, out-of-bounds, crash]}
    why: They accept the dim order, and then mix the tensor's own strides with those of a contiguous one.
    case:
      op: topk
      inputs:
        x: {shape: [1, 3, 1, 2], fill: arange, layout: nhwc}
      args: {k: 2, axis: 1}

  - id: executorch-attention-drops-keys
    title: attention without a mask leaves out the keys beyond the number of queries
    when: {op: attention, inputs: 3, args.causal: false}
    fails: {instead: keeps as many keys as queries}
    why: >-
      custom_sdpa takes the keys for a cache that is filled up to the last query, even if it is not causal.
      ReplaceSDPAWithCustomSDPAPass calls it for any attention, so cross-attention gets wrong results and no error.
    against_docs: "ReplaceSDPAWithCustomSDPAPass: replaces aten.scaled_dot_product_attention.default"
    case:
      op: attention
      inputs:
        q: {shape: [1, 1, 1, 1], values: [0]}
        k: {shape: [1, 1, 2, 1], values: [0, 0]}
        v: {shape: [1, 1, 2, 1], values: [1, 3]}

  - id: executorch-attention-few-keys
    title: attention without a mask aborts the process if there are more queries than keys
    when: {op: attention, inputs: 3}
    fails: {kind: crash, message: num_keys_for_causal_attention must be <= kvSize}
    why: It asserts that there is a key for each query.
    case:
      op: attention
      inputs:
        q: {shape: [1, 1, 2, 1], values: [0, 0]}
        k: {shape: [1, 1, 1, 1], values: [0]}
        v: {shape: [1, 1, 1, 1], values: [1]}

  - id: executorch-attention-of-empty
    title: attention with no query divides by zero and kills the process
    when: {op: attention, empty: true}
    fails: {kind: crash, message: Floating point exception}
    why: It divides by the size of a block of queries, which is at most their number.
    case:
      op: attention
      inputs:
        q: {shape: [1, 1, 0, 1], values: []}
        k: {shape: [1, 1, 1, 1], values: [0]}
        v: {shape: [1, 1, 1, 1], values: [1]}

  - id: executorch-attention-masked-row
    title: attention gives NaN for a query that may see no key
    when: {op: attention, inputs: 4}
    fails: {dialect: {masked_row: nan}}
    why: The ATen operator that custom_sdpa replaces gives zeros, so the padding of a batch turns into NaN.
    case:
      op: attention
      inputs:
        q: {shape: [1, 1, 1, 1], values: [0]}
        k: {shape: [1, 1, 1, 1], values: [0]}
        v: {shape: [1, 1, 1, 1], values: [1]}
        mask: {dtype: bool, values: [[0]]}

  - id: executorch-causal-attention-scale-below-zero
    title: causal attention gives NaN where the scale is zero or negative
    when: {op: attention, args.causal: true, args.scale: {max: 0}}
    fails: {gives: nan}
    why: The mask's -inf is multiplied by the scale, as in ATen's fused kernel.
    case:
      op: attention
      inputs:
        q: {shape: [1, 1, 2, 1], values: [1, 1]}
        k: {shape: [1, 1, 2, 1], values: [0, 0]}
        v: {shape: [1, 1, 2, 1], values: [1, 3]}
      args: {causal: true, scale: -1}
